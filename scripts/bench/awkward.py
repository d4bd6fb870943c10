"""Work that a copy-on-write stage or a read rule makes expensive."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import fixtures
from .bench import Bench, Work, remove_unpacked, unpack
from .measure import SECONDS, TENTHS
from .peers import search_work
from .process import call, shell
from .table import NATIVE, PREVIEWEXEC, Row

BOTH = (NATIVE, PREVIEWEXEC)
BRIEFLY = replace(SECONDS, seconds=4)


def deny_glob(bench: Bench) -> Iterator[Row]:
    files = bench.size(15_000)
    policy = Path.home() / "deny.toml"
    policy.write_text('[deny]\nread = ["**/.env"]\n')
    work = replace(search_work(files), options=["--policy", str(policy)])
    yield Row(f"`rg` on {files:,} files under a deny glob", bench.compare(work, TENTHS, BOTH))


def append(bench: Bench) -> Iterator[Row]:
    megabytes = bench.size(2048)
    file, size = fixtures.large_file(megabytes), megabytes << 20
    work = Work(
        file.parent,
        shell(f"echo line >> {file.name}"),
        prepare=lambda: os.truncate(file, size),
        landed=lambda: file.stat().st_size == size + len("line\n"),
    )
    yield Row(f"Appending a line to {megabytes:,} MiB", bench.compare(work, BRIEFLY, BOTH))


def rename(bench: Bench) -> Iterator[Row]:
    entries = bench.size(30_000)
    unpacking = unpack(fixtures.scratch("rename"), entries)
    os.chdir(unpacking.workspace)
    call(unpacking.argv)
    tree = unpacking.workspace / "tree"
    work = Work(
        unpacking.workspace,
        ["mv", "node_modules", "tree"],
        prepare=lambda: tree.rename("node_modules"),
        synced=True,
        landed=unpacking.landed,
    )
    yield Row(f"Renaming a `node_modules` of {entries:,} entries", bench.compare(work, BRIEFLY, BOTH))


def delete(bench: Bench) -> Iterator[Row]:
    entries = bench.size(17_000)
    work = replace(remove_unpacked(fixtures.scratch("delete"), entries), argv=["find", "tree", "-delete"])
    title = f"`find -delete` of {entries:,} entries not yet written back"
    yield Row(title, bench.compare(work, BRIEFLY, BOTH))


ROWS = [deny_glob, append, rename, delete]
