"""The same work done natively, by previewexec and by its peers."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import fixtures
from .bench import EVERYONE, Bench, Work, create_files, remove_unpacked, small_write, unpack
from .measure import MILLISECONDS, ONCE, SECONDS, TENTHS, Pace
from .process import call, require
from .table import BUBBLEWRAP, NATIVE, PREVIEWEXEC, SANDLOCK, Row, Target, Unit

IMPORTS = "import argparse, asyncio, decimal, email.message, http.client, json, sqlite3, unittest"


def write(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("write"))
    bench.require_route(work, "preview")
    samplers = {name: bench.sampler(name, work) for name in EVERYONE}
    samplers[BUBBLEWRAP] = bench.sampler(BUBBLEWRAP, Work(work.workspace, ["true"]))
    yield Row(
        "A small writing call, whole loop (bubblewrap only starts `true`)",
        bench.medians(samplers, MILLISECONDS),
        must=[Target(1.0, BUBBLEWRAP)],
        push=[Target(0.5, SANDLOCK)],
    )


def ls(bench: Bench) -> Iterator[Row]:
    work = Work(fixtures.scratch("ls"), ["ls"], printed=lambda output: output == b"file\n")
    (work.workspace / "file").touch()
    bench.require_route(work, "fast")
    figures = bench.compare(work, MILLISECONDS)
    yield Row("`ls`, fast route", figures, [Target(0.6, BUBBLEWRAP)], [Target(0.4, BUBBLEWRAP)])


def search_work(files: int) -> Work:
    matches = len(range(0, files, 100))
    return Work(
        fixtures.repository(files),
        ["rg", "-l", fixtures.NEEDLE],
        printed=lambda output: output.count(b".rs\n") == matches,
    )


def status_work(files: int) -> Work:
    return Work(
        fixtures.repository(files),
        ["git", "status", "--short"],
        printed=lambda output: output == b"?? untracked\n",
    )


def recorded(work: Work) -> Work:
    """Behind a script, which the fast route cannot see through."""
    script = Path.home() / "launch"
    script.write_text('#!/bin/sh\nexec "$@"\n')
    script.chmod(0o755)
    return replace(work, argv=[str(script), *work.argv])


def readers(bench: Bench) -> Iterator[tuple[str, Work]]:
    files = bench.size(15_000)
    yield f"`rg` on {files:,} files", search_work(files)
    yield f"`git status` on {files:,} files", status_work(files)


def read_fast(bench: Bench) -> Iterator[Row]:
    for title, work in readers(bench):
        bench.require_route(work, "fast")
        figures = bench.compare(work, TENTHS)
        yield Row(f"{title}, fast route", figures, [Target(1.1, NATIVE)], [Target(1.03, NATIVE)])


def read_recorded(bench: Bench) -> Iterator[Row]:
    for title, work in readers(bench):
        bench.require_route(recorded(work), "preview")
        figures = bench.compare(recorded(work), TENTHS)
        yield Row(f"{title}, recorded", figures, [Target(0.5, SANDLOCK)], [Target(2.5, NATIVE)])


def imports(bench: Bench) -> Iterator[Row]:
    argv = ["python3", "-c", f"{IMPORTS}; print('imported')"]
    work = Work(fixtures.scratch("imports"), argv, printed=lambda output: output == b"imported\n")
    bench.require_route(work, "preview")
    figures = bench.compare(work, TENTHS)
    yield Row("Python imports, recorded", figures, [Target(0.5, SANDLOCK)], [Target(1.1, NATIVE)])


def build_row(bench: Bench, title: str, work: Work) -> Row:
    # One untimed run brings the compiler into the page cache.
    bench.sampler(NATIVE, work)()
    figures = bench.compare(work, SECONDS)
    return Row(title, figures, [Target(1.1, NATIVE)], [Target(1.03, NATIVE)])


def cargo(bench: Bench) -> Iterator[Row]:
    root = fixtures.cargo_project(bench.size(20))
    app = root / "target/debug/app"
    work = Work(
        root,
        ["cargo", "build", "--offline", "--quiet"],
        prepare=lambda: fixtures.remove(root / "target"),
        landed=lambda: os.access(app, os.X_OK) and call([str(app)]).output == b"8\n",
    )
    yield build_row(bench, "A cargo build of nine crates", work)


def make(bench: Bench) -> Iterator[Row]:
    root = fixtures.c_project(bench.size(20))
    app = root / "app"
    work = Work(
        root,
        ["make", "--silent", f"-j{os.cpu_count()}"],
        prepare=lambda: call(["make", "clean"]),
        landed=lambda: os.access(app, os.X_OK) and call([str(app)]).output == b"built\n",
    )
    yield build_row(bench, f"A C build of {fixtures.MODULES + 1} files", work)


def tests(bench: Bench) -> Iterator[Row]:
    each = bench.size(12)
    total = each * fixtures.MODULES
    work = Work(
        fixtures.python_project(each),
        ["python3", "-m", "unittest"],
        printed=lambda output: f"Ran {total} tests".encode() in output,
    )
    yield build_row(bench, f"A suite of {total} Python tests", work)


def untar(bench: Bench) -> Iterator[Row]:
    entries = bench.size(17_000)
    yield Row(
        f"Unpacking {entries:,} entries, applied",
        bench.compare(unpack(fixtures.scratch("untar"), entries), SECONDS),
        must=[Target(2.0, NATIVE), Target(0.2, SANDLOCK)],
        push=[Target(1.3, NATIVE)],
    )


def remove(bench: Bench) -> Iterator[Row]:
    entries = bench.size(17_000)
    for synced, state in ((True, "on the disk"), (False, "not yet written back")):
        work = remove_unpacked(fixtures.scratch("remove"), entries, synced)
        yield Row(
            f"`rm -rf` of {entries:,} entries {state}, applied and undoable",
            bench.compare(work, replace(SECONDS, seconds=6)),
            must=[Target(1.0, NATIVE)],
            push=[Target(0.7, NATIVE)],
        )


def call_repeatedly(bench: Bench, contender: str, workspace: Path, calls: int, agent: int) -> None:
    sample = bench.sampler(contender, small_write(workspace, f"agent{agent}.txt"))
    for _ in range(calls):
        sample()


def calls_per_second(bench: Bench, contender: str, workspace: Path, agents: int, calls: int) -> float:
    """Each agent is a process that rewrites its own file in the one workspace."""
    with multiprocessing.get_context("fork").Pool(agents) as pool:
        start = time.perf_counter()
        pool.map(partial(call_repeatedly, bench, contender, workspace, calls), range(agents), 1)
        return agents * calls / (time.perf_counter() - start)


def agents(bench: Bench) -> Iterator[Row]:
    workspace = fixtures.scratch("agents")
    rate = partial(calls_per_second, bench, workspace=workspace, agents=10, calls=bench.size(30))
    yield Row(
        "Ten agents making small writing calls at once",
        bench.medians({name: partial(rate, name) for name in EVERYONE}, Pace(rounds=15, seconds=20)),
        must=[Target(1.0, BUBBLEWRAP)],
        push=[Target(2.0, SANDLOCK)],
        unit=Unit.CALLS_PER_SECOND,
    )


def peak_megabytes(bench: Bench, contender: str, work: Work) -> float:
    """Of the largest process. Under GNU time, as our own children start with this script's peak."""
    record = Path.home() / "peak"
    bench.sampler(contender, work, prefix=["/usr/bin/time", "-f", "%M", "-o", str(record)])()
    kibibytes = int(record.read_text())
    require(kibibytes > 0, "no memory use was reported")
    return kibibytes * 1024 / 1e6


def memory(bench: Bench) -> Iterator[Row]:
    work = small_write(fixtures.scratch("memory"))
    samplers = {name: partial(peak_megabytes, bench, name, work) for name in EVERYONE}
    figures = bench.medians(samplers, TENTHS)
    yield Row("Peak memory, a small call", figures, [Target(15)], unit=Unit.MEGABYTES)


def million(bench: Bench) -> Iterator[Row]:
    files = bench.size(1_000_000)
    work = create_files(fixtures.scratch("million"), files)
    figures = bench.medians({PREVIEWEXEC: partial(peak_megabytes, bench, PREVIEWEXEC, work)}, ONCE)
    yield Row(f"Peak memory, {files:,} new files", figures, [Target(300)], unit=Unit.MEGABYTES)
    removal = Work(work.workspace, ["rm", "-rf", "many"], landed=lambda: not os.listdir(work.workspace))
    figures = bench.medians({PREVIEWEXEC: partial(peak_megabytes, bench, PREVIEWEXEC, removal)}, ONCE)
    yield Row("Peak memory, removing them", figures, [Target(300)], unit=Unit.MEGABYTES)


ROWS = [
    write,
    ls,
    read_fast,
    read_recorded,
    imports,
    cargo,
    make,
    tests,
    untar,
    remove,
    agents,
    memory,
    million,
]
