"""Measures the relay against direct loopback, and prints a Markdown table.

Usage: relay.py PATH_TO_PREVIEWEXEC

The same client runs natively and wrapped, in turn, against one server on loopback. Neither does
anything with the bytes, and both keep the host's congestion control. Where that is BBR, it slows
the direct connection more than the relay, whose own sockets on loopback use Reno.
"""

import json
import os
import resource
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

NAME = "relay.test"
ROUNDS = 3
BYTES = 1 << 30
BLOCK = 1 << 20
CONNECTIONS = 500
HELD = 1000
# A connection's first byte says what the server is to do.
DOWNLOAD, UPLOAD, ECHO = b"\x01", b"\x02", b"\x03"

Address = tuple[str, int]
Figures = dict[str, float]


def send_all(stream: socket.socket) -> None:
    block = bytes(BLOCK)
    for _ in range(BYTES // BLOCK):
        stream.sendall(block)
    stream.shutdown(socket.SHUT_WR)


def receive_all(stream: socket.socket) -> None:
    buffer, total = bytearray(BLOCK), 0
    while count := stream.recv_into(buffer):
        total += count
    if total != BYTES:
        sys.exit(f"received {total} of {BYTES} bytes")


def serve() -> None:
    listener = socket.create_server(("127.0.0.1", 0), backlog=HELD)
    print(listener.getsockname()[1], flush=True)
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ, listener)
    while True:
        for key, _ in selector.select():
            stream: socket.socket = key.data
            if stream is listener:
                stream = listener.accept()[0]
                selector.register(stream, selectors.EVENT_READ, stream)
            elif (request := stream.recv(1)) == ECHO:
                stream.sendall(ECHO)
            else:
                if request:
                    (send_all if request == DOWNLOAD else receive_all)(stream)
                selector.unregister(stream)
                stream.close()


def throughput(address: Address, direction: bytes) -> float:
    """In MB/s."""
    with socket.create_connection(address) as stream:
        start = time.perf_counter()
        stream.sendall(direction)
        (receive_all if direction == DOWNLOAD else send_all)(stream)
        stream.recv(1)
        return BYTES / 1e6 / (time.perf_counter() - start)


def answers(stream: socket.socket) -> bool:
    stream.sendall(ECHO)
    return stream.recv(1) == ECHO


def connection_time(address: Address) -> float:
    """Milliseconds to connect, exchange a byte and close."""
    start = time.perf_counter()
    with socket.create_connection(address) as stream:
        if not answers(stream):
            sys.exit("a connection gave no answer")
    return (time.perf_counter() - start) * 1e3


def measure(host: str, port: int) -> Figures:
    address = (socket.gethostbyname(host), port)
    figures = {
        "download": throughput(address, DOWNLOAD),
        "upload": throughput(address, UPLOAD),
        "connection": statistics.median(connection_time(address) for _ in range(CONNECTIONS)),
    }
    streams = [socket.create_connection(address) for _ in range(HELD)]
    return {**figures, "held": sum(map(answers, streams))}


def compare(binary: str) -> None:
    this = [sys.executable, os.path.abspath(__file__)]
    rounds: dict[str, list[Figures]] = {"127.0.0.1": [], NAME: []}
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        home = Path(scratch).resolve()
        policy = home / ".config/previewexec/policy.toml"
        policy.parent.mkdir(parents=True)
        policy.write_text(f'[agents.main]\ndomains = ["{NAME}"]\n[hosts]\n"{NAME}" = "127.0.0.1"\n')
        (home / "work").mkdir()
        env = {"HOME": str(home), "PATH": os.defpath}
        with subprocess.Popen([*this, "--serve"], stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                port = server.stdout.readline().strip()
                for _ in range(ROUNDS):
                    for host, wrapper in ("127.0.0.1", []), (NAME, [binary, "--workspace", ".", "--"]):
                        command = [*wrapper, *this, "--measure", host, port]
                        output = subprocess.check_output(command, cwd=home / "work", env=env)
                        rounds[host].append(json.loads(output))
            finally:
                server.kill()
    report(rounds["127.0.0.1"], rounds[NAME])


def report(direct_rounds: list[Figures], relayed_rounds: list[Figures]) -> None:
    direct, relayed = (
        {key: statistics.median(figures[key] for figures in rounds) for key in rounds[0]}
        for rounds in (direct_rounds, relayed_rounds)
    )
    print("| Relay | Direct loopback | previewexec | Comparison | Target |\n|---|---|---|---|---|")
    for key in "download", "upload":
        cells = f"{direct[key]:,.0f} MB/s | {relayed[key]:,.0f} MB/s | {relayed[key] / direct[key]:.2f} ×"
        print(f"| {key.capitalize()} of 1 GiB | {cells} | at least 0.5 × |")
    before, after = direct["connection"], relayed["connection"]
    cells = f"{before:.2f} ms | {after:.2f} ms | {after - before:+.2f} ms"
    print(f"| Connect, exchange a byte, close | {cells} | under +1 ms |")
    held = min(figures["held"] for figures in relayed_rounds)
    print(f"| Open at once, each answering | {direct['held']:,.0f} | {held:,.0f} | | {HELD:,} |")


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    match sys.argv[1:]:
        case ["--serve"]:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            serve()
        case ["--measure", host, port]:
            print(json.dumps(measure(host, int(port))))
        case [binary]:
            compare(os.path.abspath(binary))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
