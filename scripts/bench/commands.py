"""The commands that look at runs and decide them, on small and large inputs."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import fixtures
from .bench import ESCALATED, Bench, Work, unpack, with_state
from .history import make_history
from .measure import SECONDS, TENTHS, Pace
from .process import call, require, settle
from .table import LARGE, SMALL, Row

FEW = 20
SETUP_HEAVY = replace(SECONDS, seconds=3)


def two_sizes(bench: Bench, title: str, large: int, sample: Callable[[int], float], pace: Pace) -> Row:
    samplers = {SMALL: partial(sample, FEW), LARGE: partial(sample, large)}
    return Row(title.format(f"{FEW} and {large:,}"), bench.medians(samplers, pace))


def printing(bench: Bench, arguments: list[str], text: str, times: int = 1) -> float:
    finished = call([bench.binary, *arguments])
    require(finished.output.count(text.encode()) >= times, f"{arguments} did not print {text!r}")
    return finished.seconds


def stage_outside(bench: Bench, entries: int) -> tuple[str, Work]:
    """Unpacks beside the workspace, which opens a request."""
    work = unpack(fixtures.scratch(f"outside{entries}"), entries)
    argv = [*work.argv, "-C", str(work.workspace)]
    work = replace(work, workspace=fixtures.scratch("inside"), argv=argv)
    return bench.report(work, expect=ESCALATED)["request"]["id"], work


def show(bench: Bench) -> Iterator[Row]:
    large = bench.size(17_000)
    requests = {entries: stage_outside(bench, entries)[0] for entries in (FEW, large)}

    def sample(entries: int) -> float:
        return printing(bench, ["show", requests[entries], "--diff"], "+" + fixtures.NEEDLE)

    yield two_sizes(bench, "`show --diff` of {} new entries", large, sample, TENTHS)


def approve(bench: Bench) -> Iterator[Row]:
    def sample(entries: int) -> float:
        request, work = stage_outside(bench, entries)
        seconds = call([bench.binary, "approve", request, "--by", "bench"]).seconds
        require(work.landed(), "the approved changes did not land")
        return seconds

    yield two_sizes(bench, "`approve` of {} new entries", bench.size(17_000), sample, SETUP_HEAVY)


def undo(bench: Bench) -> Iterator[Row]:
    def sample(entries: int) -> float:
        work = unpack(fixtures.scratch("undo"), entries)
        removal = Work(work.workspace, ["rm", "-rf", "tree"], prepare=lambda: call(work.argv))
        run = bench.report(removal)["id"]
        # The ledger waits for the disk, which the set-up has left busy.
        settle()
        os.sync()
        seconds = call([bench.binary, "undo", run]).seconds
        require(work.landed(), "the tree did not come back")
        return seconds

    yield two_sizes(bench, "`undo` of removing {} entries", bench.size(17_000), sample, SETUP_HEAVY)


def in_state(sample: Callable[[int], float]) -> Callable[[int], float]:
    """Gives each size a state directory of its own."""
    return lambda size: with_state(f"state{size}", partial(sample, size))()


def log(bench: Bench) -> Iterator[Row]:
    large = bench.size(100_000)
    os.chdir(fixtures.scratch("log"))
    for count in FEW, large:
        in_state(partial(make_history, bench))(count)
    for command, text in ("log", "note.txt"), ("ledger verify", ""):
        sample = in_state(lambda _: printing(bench, command.split(), text))  # noqa: B023
        yield two_sizes(bench, f"`{command}` with {{}} receipts", large, sample, TENTHS)


def first_frame(bench: Bench, text: bytes) -> float:
    """How long `watch` takes to draw the text on a terminal."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    start = time.perf_counter()
    argv = ["setsid", "--ctty", bench.binary, "watch"]
    with subprocess.Popen(argv, stdin=terminal, stdout=terminal, stderr=terminal) as watch:
        try:
            drawn = b""
            while text not in drawn:
                require(select.select([screen], [], [], 10)[0], f"watch drew only {drawn[-400:]!r}")
                drawn += os.read(screen, 1 << 16)
            return time.perf_counter() - start
        finally:
            watch.kill()
            os.close(screen)
            os.close(terminal)


def pending(bench: Bench) -> Iterator[Row]:
    large = bench.size(500)
    os.chdir(fixtures.scratch("pending"))

    def open_requests(count: int) -> float:
        paths = (str(Path.home() / f"wanted{n}") for n in range(count))
        return sum(call([bench.binary, "--", "touch", p], expect=ESCALATED).seconds for p in paths)

    for count in FEW, large:
        in_state(open_requests)(count)
    listing = in_state(lambda count: printing(bench, ["pending"], "wanted", count))
    yield two_sizes(bench, "`pending` with {} requests", large, listing, TENTHS)
    watching = in_state(lambda _: first_frame(bench, b"wanted"))
    yield two_sizes(bench, "The first frame of `watch` with {} requests", large, watching, TENTHS)


ROWS = [show, approve, undo, log, pending]
