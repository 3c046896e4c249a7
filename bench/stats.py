"""From the samples of several rounds to the figures that are reported."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from bench.model import Unit

_TAIL = 100  # samples; with fewer, a p99 is only the worst one


@dataclass(frozen=True)
class Summary:
    """`median` is the median of `rounds`, which holds each round's median. `p99` and `mean` pool all samples."""

    median: float
    p99: float | None
    mean: float
    samples: int
    rounds: list[float]

    @property
    def spread(self) -> float:
        """The gap between the best and the worst round, as a share of the median."""
        return (max(self.rounds) - min(self.rounds)) / abs(self.median) if self.median else 0.0


def more_is_better(unit: Unit) -> bool:
    return unit in ("per second", "of the time")


def summarize(rounds: Sequence[Sequence[float]], unit: Unit = "seconds") -> Summary:
    best_first = sorted((sample for samples in rounds for sample in samples), reverse=more_is_better(unit))
    count = len(best_first)
    medians = [statistics.median(samples) for samples in rounds]
    p99 = best_first[math.ceil(count * 99 / 100) - 1] if count >= _TAIL else None
    return Summary(statistics.median(medians), p99, statistics.fmean(best_first), count, medians)
