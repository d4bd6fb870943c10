"""Takes samples from several contenders in turn."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .process import RunFailed, settle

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


MILLISECONDS = Pace(rounds=15, batch=20, seconds=3)
TENTHS = Pace(rounds=15, seconds=3)
SECONDS = Pace(rounds=5, seconds=10, warm_up=False)
ONCE = Pace(rounds=1, warm_up=False)


def medians(samplers: Mapping[str, Sampler], pace: Pace) -> Figures:
    """Taking turns spreads any drift in the machine's speed over all contenders."""
    samples: dict[str, list[float]] = {name: [] for name in samplers}
    spent = dict.fromkeys(samplers, 0.0)
    for turn in range(pace.rounds):
        for name in [name for name in samples if spent[name] < pace.seconds]:
            try:
                if pace.warm_up and turn == 0:
                    samplers[name]()
                start = time.monotonic()
                samples[name] += [samplers[name]() for _ in range(pace.batch)]
                spent[name] += time.monotonic() - start
            except RunFailed as failure:
                print(f"{name} failed: {failure}", file=sys.stderr)
                del samples[name]
            settle()
    return {name: statistics.median(samples[name]) if name in samples else None for name in samplers}
