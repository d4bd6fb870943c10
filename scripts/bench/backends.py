"""The other ways in: hooks, MCP, Python, live runs and the relay."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from previewexec import Executor

from . import fixtures
from .bench import Bench, Work, small_write
from .mcp import serving
from .measure import MILLISECONDS, TENTHS
from .process import call, require
from .table import NATIVE, PREVIEWEXEC, Row, Target


def hooks(bench: Bench) -> Iterator[Row]:
    workspace = fixtures.scratch("hooks")
    os.chdir(workspace)

    def answer(tool: str, tool_input: dict[str, str], expected: bytes) -> float:
        event = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(workspace)}
        payload = json.dumps(event | {"tool_name": tool, "tool_input": tool_input}).encode()
        finished = call([bench.binary, "hook", "claude"], stdin=payload)
        require(expected in finished.output, f"the hook answered {finished.output!r}")
        return finished.seconds

    for title, tool, tool_input, expected in (
        ("rewrites a shell line", "Bash", {"command": "cd src && make 2>&1 | tail"}, b"updatedInput"),
        ("allows a write", "Write", {"file_path": f"{workspace}/a", "content": "a"}, b'"allow"'),
        ("refuses a read", "Read", {"file_path": f"{Path.home()}/.ssh/id_rsa"}, b'"deny"'),
    ):
        figures = bench.medians({PREVIEWEXEC: partial(answer, tool, tool_input, expected)}, MILLISECONDS)
        yield Row(f"A hook {title}", figures, [Target(0.005)])


def in_process(bench: Bench, title: str, work: Work, run: Callable[[str], object]) -> Row:
    """Beside the same line in bash, which is the shell that these ways use."""

    def sample(run: Callable[[str], object]) -> float:
        work.prepare()
        start = time.perf_counter()
        run(work.argv[-1])
        seconds = time.perf_counter() - start
        require(work.landed(), "the changes did not land")
        return seconds

    os.chdir(work.workspace)
    native = partial(sample, lambda text: call(["bash", "-c", text]))
    return Row(title, bench.medians({NATIVE: native, PREVIEWEXEC: partial(sample, run)}, MILLISECONDS))


def line(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("line"))
    title = "A small writing call with `-c`, as a hook makes it"
    yield in_process(bench, title, work, lambda text: call([bench.binary, "-c", text]))


def mcp(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("mcp"))
    os.chdir(work.workspace)
    with serving(bench.binary) as server:
        yield in_process(bench, "A small writing call through MCP", work, server.run)


def python(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("python"))
    executor = Executor(work.workspace, binary=bench.binary)
    yield in_process(bench, "A small writing call from Python", work, executor.run)


def live(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("live"), options=["--live"])
    bench.require_route(work, "live")
    yield Row("A small writing call with `--live`", bench.compare(work, TENTHS, (NATIVE, PREVIEWEXEC)))


def relay(bench: Bench) -> Iterator[str]:
    """Prints a table of its own."""
    os.chdir(fixtures.scratch("relay"))
    script = Path(__file__).with_name("relay.py")
    yield call([sys.executable, str(script), bench.binary]).output.decode().strip()


ROWS: list[Callable[[Bench], Iterator[Row | str]]] = [hooks, line, mcp, python, live, relay]
