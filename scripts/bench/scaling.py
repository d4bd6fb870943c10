"""How previewexec's cost grows: each row is the same call at two sizes."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from . import fixtures
from .bench import Bench, small_write, unpack, with_state
from .history import make_history
from .measure import MILLISECONDS, SECONDS
from .process import call
from .table import LARGE, PREVIEWEXEC, SMALL, Row, Target

NOISE = 1.05


def tree(bench: Bench) -> Iterator[Row]:
    sizes = {SMALL: bench.size(1_000), LARGE: bench.size(500_000)}
    works = {name: small_write(fixtures.wide_tree(files)) for name, files in sizes.items()}
    samplers = {name: bench.sampler(PREVIEWEXEC, work) for name, work in works.items()}
    title = f"A small call among {sizes[SMALL]:,} and {sizes[LARGE]:,} files"
    yield Row(title, bench.medians(samplers, MILLISECONDS), [Target(NOISE, SMALL)])


def receipts(bench: Bench) -> Iterator[Row]:
    count = bench.size(100_000)
    work = small_write(fixtures.scratch("receipts"))
    os.chdir(work.workspace)
    sample = bench.sampler(PREVIEWEXEC, work)
    samplers = {SMALL: with_state("fresh", sample), LARGE: with_state("aged", sample)}
    with_state("aged", lambda: make_history(bench, count))()
    title = f"A small call after 0 and {count:,} receipts"
    yield Row(title, bench.medians(samplers, MILLISECONDS), [Target(1.2, SMALL)])


def rules(bench: Bench) -> Iterator[Row]:
    def forty(pattern: str) -> str:
        return str([pattern.format(n) for n in range(40)])

    policy = Path.home() / "rules.toml"
    policy.write_text(
        f"[agents.main]\nwrite = {forty('~/notes{}/**')}\ndomains = {forty('*.site{}.test')}\n"
        f"[protect]\nwrite = {forty('src/*/generated{}/**')}\ncommands = {forty('deploy{} *')}\n"
        f"[deny]\nwrite = {forty('**/*.secret{}')}\n"
    )
    work = small_write(fixtures.scratch("rules"))
    ruled = replace(work, options=["--policy", str(policy)])
    os.chdir(work.workspace)
    call([bench.binary, "check", *ruled.options, "--write", "a.secret39"], expect=121)
    samplers = {SMALL: bench.sampler(PREVIEWEXEC, work), LARGE: bench.sampler(PREVIEWEXEC, ruled)}
    title = "A small call with 0 and 200 rules"
    yield Row(title, bench.medians(samplers, MILLISECONDS), [Target(1.2, SMALL)])


def apply(bench: Bench) -> Iterator[Row]:
    sizes = {SMALL: bench.size(17_000), LARGE: bench.size(170_000)}
    works = {name: unpack(fixtures.scratch(name), entries) for name, entries in sizes.items()}
    samplers = {name: bench.sampler(PREVIEWEXEC, work) for name, work in works.items()}
    title = f"Unpacking {sizes[SMALL]:,} and {sizes[LARGE]:,} entries, applied"
    yield Row(title, bench.medians(samplers, replace(SECONDS, seconds=5)), [Target(10 * NOISE, SMALL)])


ROWS = [tree, receipts, rules, apply]
