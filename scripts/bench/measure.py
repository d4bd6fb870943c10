"""Takes samples from several contenders in turn."""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import truediv
from statistics import median

from .process import RunFailed, settle

PREVIEWEXEC = "previewexec"

Sampler = Callable[[], float]
"""Does the work once, verifies it, and returns the figure."""

Figures = dict[str, float | None]
"""A median for each contender, or None where it failed."""


@dataclass(frozen=True)
class Pace:
    """Each contender gets `rounds` turns of `batch` samples, or fewer once it has used `seconds`."""

    rounds: int
    batch: int = 1
    seconds: float = 6
    warm_up: bool = True


MILLISECONDS = Pace(rounds=30, batch=20, seconds=5)
TENTHS = Pace(rounds=45, seconds=5)
SECONDS = Pace(rounds=15, seconds=25, warm_up=False)
ONCE = Pace(rounds=1, warm_up=False)


def medians(samplers: Mapping[str, Sampler], pace: Pace) -> Figures:
    """The machine's speed drifts, so each contender is compared with previewexec turn by turn."""
    turns: dict[str, list[float]] = {name: [] for name in samplers}
    spent = dict.fromkeys(samplers, 0.0)
    for turn in range(pace.rounds):
        for name in [name for name in turns if spent[name] < pace.seconds]:
            try:
                if pace.warm_up and turn == 0:
                    samplers[name]()
                start = time.monotonic()
                turns[name].append(median(samplers[name]() for _ in range(pace.batch)))
                spent[name] += time.monotonic() - start
            except RunFailed as failure:
                print(f"{name} failed: {failure}", file=sys.stderr)
                del turns[name]
            settle()
    ours = turns.get(PREVIEWEXEC) or next(iter(turns.values()), [])
    return {
        name: median(ours) * median(map(truediv, turns[name], ours)) if name in turns else None
        for name in samplers
    }
