"""Puts previewexec under load, and checks that no call fails and nothing leaks."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from . import fixtures
from .bench import Bench, create_files, program, reset_home, small_write
from .mcp import serving
from .process import RunFailed, adopt_orphans, call, children, require, settle
from .table import PREVIEWEXEC

# The store keeps 10,000, and is swept on about one call in 500.
UNDOABLE_RUNS = 16_000
RECEIPT_BYTES = 2048
SLACK_BYTES = 256 << 20


def at_once(bench: Bench, count: int) -> str:
    """No command may finish until all have started."""
    workspace = fixtures.scratch("at-once")
    gate, opener = os.pipe()
    calls = [
        subprocess.Popen(
            [bench.binary, "-c", f"echo {n} > file{n}; echo started; read -r _ || true"],
            cwd=workspace,
            stdin=gate,
            stdout=subprocess.PIPE,
        )
        for n in range(count)
    ]
    started = [process.stdout and process.stdout.readline() for process in calls]
    os.close(opener)
    os.close(gate)
    for process in calls:
        process.communicate()
    failed = [process.returncode for process in calls if process.returncode]
    require(not failed and set(started) == {b"started\n"}, f"{len(failed)} calls failed: {set(failed)}")
    landed = {path.name: path.read_text() for path in workspace.iterdir()}
    require(landed == {f"file{n}": f"{n}\n" for n in range(count)}, "some changes did not land")
    return f"{count:,} calls at once"


def in_a_row(bench: Bench, count: int) -> str:
    sample = bench.sampler(PREVIEWEXEC, small_write(fixtures.scratch("in-a-row")))
    seconds = []
    for n in range(count):
        seconds.append(sample())
        if n % 100 == 0:
            reap_finished()
    tenth = max(1, count // 10)
    first, last = (1000 * sum(part) / tenth for part in (seconds[:tenth], seconds[-tenth:]))
    return f"{count:,} calls in a row ({first:.1f} ms each in the first tenth, {last:.1f} in the last)"


def reap_finished() -> None:
    for pid in children(os.getpid()):
        os.waitpid(pid, os.WNOHANG)


def files(bench: Bench, count: int) -> str:
    bench.sampler(PREVIEWEXEC, create_files(fixtures.scratch("files"), count))()
    return f"{count:,} new files in one call"


def one_server(bench: Bench, count: int) -> str:
    """Only a process that serves many calls can leak descriptors."""
    workspace = fixtures.scratch("server")
    os.chdir(workspace)
    with serving(bench.binary) as server:
        pid = server.process.pid

        def held_after(calls: int) -> tuple[int, int]:
            for n in range(calls):
                server.run(f"echo {n} > note.txt")
                require((workspace / "note.txt").read_text() == f"{n}\n", "a change did not land")
            time.sleep(1)
            return len(os.listdir(f"/proc/{pid}/fd")), len(children(pid))

        before, after = held_after(10), held_after(count)
    require(after[0] <= before[0], f"its descriptors grew from {before[0]} to {after[0]}")
    require(after[1] <= before[1], f"its children grew from {before[1]} to {after[1]}")
    return f"{count:,} calls through one MCP server, which ends with {after[0]} descriptors"


def disk_use(path: Path) -> int:
    return int(call(["du", "-sxB1", str(path)]).output.split()[0])


def require_no_leak(bench: Bench, mounts: str, calls: int) -> str:
    settle(patience=600)
    # Each call empties the trash that earlier ones left.
    bench.sampler(PREVIEWEXEC, small_write(fixtures.scratch("last")))()
    settle(patience=600)
    require(Path("/proc/self/mountinfo").read_text() == mounts, "the mounts have changed")

    state = Path.home() / ".local/state/previewexec"
    undoable = {record.name.split(".")[2] for record in state.glob("undo/*.run")}
    stages = [stage for stage in state.glob("stages/*") if stage.name not in undoable | {"trash"}]
    left = [*stages, *state.glob("stages/trash/*"), *state.glob("kept/*"), *state.glob("journal/current")]
    require(not left, f"{len(left)} entries were left behind, such as {left[:3]}")
    require(len(undoable) <= UNDOABLE_RUNS, f"the undo store has grown to {len(undoable)} runs")

    call([bench.binary, "ledger", "verify", "--by", "soak"])
    used, ledger = disk_use(state), disk_use(state / "ledger")
    require(used < SLACK_BYTES + calls * RECEIPT_BYTES, f"the state directory holds {used:,} bytes")
    return f"{used / 1e6:.1f} MB, of which the ledger has {ledger / 1e6:.1f}; {len(undoable):,} runs to undo"


PHASES: dict[Callable[[Bench, int], str], int] = {
    at_once: 100,
    in_a_row: 100_000,
    files: 1_000_000,
    one_server: 5_000,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--binary", help="test this one (default: build a release)")
    for phase, count in PHASES.items():
        flag = "--" + phase.__name__.replace("_", "-")
        parser.add_argument(flag, type=int, default=count, metavar="N", help=f"{count:,}; 0 skips")
    counts = vars(parser.parse_args())
    bench = Bench(program("previewexec"))
    adopt_orphans()
    mounts = Path("/proc/self/mountinfo").read_text()

    print("| Load | Time | State directory afterwards |\n| --- | --- | --- |")
    failed = False
    for phase in PHASES:
        if count := counts[phase.__name__]:
            reset_home()
            start = time.monotonic()
            try:
                title = phase(bench, count)
                seconds = time.monotonic() - start
                state = require_no_leak(bench, mounts, 1 if phase is files else count)
                print(f"| {title} | {seconds:.1f} s | {state} |", flush=True)
            except RunFailed as failure:
                print(f"{phase.__name__} failed: {failure}", file=sys.stderr)
                failed = True
    reset_home()
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
