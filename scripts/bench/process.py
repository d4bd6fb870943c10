"""Starts and times processes with as little overhead as Python allows."""

import ctypes
import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36

residents: set[int] = set()
"""Children that are meant to keep running."""


class RunFailed(Exception):
    """A command did not do its work, so its time means nothing."""


@dataclass(frozen=True)
class Finished:
    seconds: float
    output: bytes


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RunFailed(complaint)


def call(argv: Sequence[str], *, stdin: bytes = b"", expect: int = 0) -> Finished:
    """Runs a command as a harness does: until it has exited and its output has closed."""
    reader, writer = os.pipe()
    if stdin:
        source, feed = os.pipe()
        os.write(feed, stdin)
        os.close(feed)
    else:
        source = os.open(os.devnull, os.O_RDONLY)
    streams = [(os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate((source, writer, writer))]
    environment = dict(os.environb)
    chunks = []

    start = time.perf_counter()
    pid = os.posix_spawnp(argv[0], list(argv), environment, file_actions=streams)
    os.close(writer)
    while chunk := os.read(reader, 1 << 16):
        chunks.append(chunk)
    _, status = os.waitpid(pid, 0)
    seconds = time.perf_counter() - start

    os.close(reader)
    os.close(source)
    output = b"".join(chunks)
    code = os.waitstatus_to_exitcode(status)
    if code != expect:
        tail = output[-400:].decode(errors="replace")
        raise RunFailed(f"{shlex.join(argv)} exited {code}, not {expect}: {tail}")
    return Finished(seconds, output)


def shell(line: str) -> list[str]:
    return ["sh", "-ec", line]


def adopt_orphans() -> None:
    """Makes whatever a command leaves running a child of this process, for `settle`."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def children(pid: int) -> set[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return {int(child) for file in lists for child in file.read_text().split()}


def settle(patience: float = 300) -> None:
    """Waits for background clean-up to end, so that it slows nobody else's measurement."""
    deadline = time.monotonic() + patience
    while orphans := children(os.getpid()) - residents:
        require(time.monotonic() < deadline, f"processes {orphans} outlived their calls")
        if not [pid for pid in orphans if os.waitpid(pid, os.WNOHANG)[0]]:
            time.sleep(0.001)
