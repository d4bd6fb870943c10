"""The servers of a test's private network.

53    names, from ZONE
80    HTTP on every address; answers with the address that was reached
81    ignores handshakes until port 82 is contacted
3128  an HTTP proxy, and 1080 a SOCKS proxy; each plays the server as well
9999  a UDP sink
9     the log of all that the others saw
"""

import select
import socket
import threading

ZONE = {
    "www.test": "192.0.2.10",
    "other.test": "192.0.2.10",
    "six.test": "2001:db8::10",
    "rebind.test": "127.0.0.1",
    "proxy.test": "192.0.2.20",
}
log = []


def resolve(server):
    query, asker = server.recvfrom(512)
    end, labels = 12, []
    while query[end]:
        labels.append(query[end + 1 : end + 1 + query[end]].decode())
        end += 1 + query[end]
    name, kind, answer = ".".join(labels), query[end + 2], b""
    log.append(f"query {name}")
    address = ZONE.get(name)
    if address and kind == (28 if ":" in address else 1):
        data = socket.inet_pton(socket.AF_INET6 if kind == 28 else socket.AF_INET, address)
        answer = bytes([0xC0, 12, 0, kind, 0, 1, 0, 0, 0, 60, 0, len(data)]) + data
    header = bytes([0x81, 0x80 if address else 0x83, 0, 1, 0, bool(answer), 0, 0, 0, 0])
    server.sendto(query[:2] + header + query[12 : end + 5] + answer, asker)


def read_head(stream):
    lines = []
    while line := stream.readline().strip():
        lines.append(line.decode())
    return " | ".join(lines)


def reply(stream, body):
    stream.write(f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())


def web(stream, address):
    if read_head(stream):
        reply(stream, address)


def tunnelled(stream):
    log.append(f"tunnelled {stream.read(3).hex()}")
    stream.write(b"from the tunnel")


def proxy(stream, _):
    while head := read_head(stream):
        log.append(f"proxy {head}")
        if head.startswith("CONNECT other.test"):
            return stream.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        if head.startswith("CONNECT"):
            stream.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return tunnelled(stream)
        reply(stream, "from the proxy")


def socks(stream, _):
    def counted():
        return stream.read(stream.read(1)[0]).decode()

    stream.read(1), counted(), stream.write(b"\x05\x02"), stream.read(1)
    user, password = counted(), counted()
    stream.write(b"\x01\x00"), stream.read(4)
    log.append(f"socks {user}:{password} {counted()}:{int.from_bytes(stream.read(2), 'big')}")
    stream.write(b"\x05\x00\x00\x01" + bytes(6))
    tunnelled(stream)


def wake(stream, _):
    deaf.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 0)


def accept(server):
    connection, _ = server.accept()
    address, port = connection.getsockname()[:2]
    address = address.removeprefix("::ffff:")

    def serve():
        with connection, connection.makefile("rwb", buffering=0) as stream:
            SERVICES[port](stream, address)

    if port != 9:
        log.append(f"connection {address} {port}")
    threading.Thread(target=serve, daemon=True).start()


def show_log(stream, _):
    read_head(stream)
    reply(stream, "".join(f"{line}\n" for line in log))


def bound(address):
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind(address)
    return server


IP_MINTTL = 21
SERVICES = {80: web, 81: web, 82: wake, 3128: proxy, 1080: socks, 9: show_log}
handlers = {
    bound(("192.0.2.53", 53)): resolve,
    bound(("127.0.0.53", 53)): resolve,
    bound(("", 9999)): lambda server: log.append(f"datagram {server.recv(99)}"),
}
deaf = socket.create_server(("", 81))
deaf.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)
handlers[deaf] = accept
for port in [80, 82, 3128, 1080, 9]:
    handlers[socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)] = accept
print("ready")
while True:
    # One at a time and in this order, so the log is served only when nothing else waits.
    ready = select.select(handlers, [], [])[0][0]
    handlers[ready](ready)
