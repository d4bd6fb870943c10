"""Measures previewexec beside its peers, and prints Markdown."""

import argparse
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import awkward, backends, commands, peers, scaling
from .bench import Bench, program, reset_home
from .process import RunFailed, adopt_orphans, call, settle
from .table import Row, markdown

Measurement = Callable[[Bench], Iterable[Row | str]]

SECTIONS: dict[str, tuple[str, Sequence[Measurement]]] = {
    "peers": ("Beside native and peers", peers.ROWS),
    "scaling": ("Scaling", scaling.ROWS),
    "backends": ("Back ends", backends.ROWS),
    "commands": ("Commands", commands.ROWS),
    "awkward": ("Awkward work", awkward.ROWS),
}


def name_of(measurement: Measurement) -> str:
    return measurement.__name__.replace("_", "-")


def parse_arguments() -> argparse.Namespace:
    names = {key: [name_of(row) for row in rows] for key, (_, rows) in SECTIONS.items()}
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark",
        description=__doc__,
        epilog="groups and their rows:\n" + "".join(f"  {k}: {' '.join(v)}\n" for k, v in names.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="rows or groups (default: all)")
    parser.add_argument("--binary", help="measure this one (default: build a release)")
    parser.add_argument("--scale", type=float, default=1, help="multiply the sizes, as by 0.01")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows).difference(names, *names.values()):
        parser.error(f"no row is named {', '.join(sorted(unknown))}; --help lists them")
    return arguments


def describe_machine(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{len(os.sched_getaffinity(0))} × {model[1] if model else platform.machine()}"
    disk = call(["findmnt", "-no", "FSTYPE", "-T", str(Path.home())]).output.decode().split()[-1]
    tools = (bench.binary, program("bwrap"), program("sandlock"))
    versions = ", ".join(call([tool, "--version"]).output.decode().strip() for tool in tools)
    return f"{processor}, Linux {platform.release()}, {disk}, unprivileged. {versions}. Medians."


def measure(bench: Bench, measurement: Measurement) -> list[Row | str] | None:
    start = time.monotonic()
    try:
        reset_home()
        return list(measurement(bench))
    except RunFailed as failure:
        print(f"{name_of(measurement)} failed: {failure}", file=sys.stderr)
        return None
    finally:
        settle()
        print(f"[{name_of(measurement)}: {time.monotonic() - start:.0f} s]", file=sys.stderr)


def main() -> int:
    """Exits 1 if previewexec failed to do some work. A missed target is only reported."""
    arguments = parse_arguments()
    bench = Bench(program("previewexec"), arguments.scale)
    adopt_orphans()
    print(describe_machine(bench))
    failures = []
    for group, (heading, measurements) in SECTIONS.items():
        results: list[Row | str] = []
        for measurement in measurements:
            if not arguments.rows or {group, name_of(measurement)} & set(arguments.rows):
                measured = measure(bench, measurement)
                results += measured or []
                if not measured or any(isinstance(row, Row) and row.failed for row in measured):
                    failures.append(name_of(measurement))
        if results:
            rows = [row for row in results if isinstance(row, Row)]
            tables = [markdown(rows), *(table for table in results if isinstance(table, str))]
            print(f"\n### {heading}", *filter(None, tables), sep="\n\n", flush=True)
    reset_home()
    if failures:
        print(f"\nFailed: {', '.join(failures)}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
