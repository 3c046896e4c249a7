"""What changed since a saved run."""

from dataclasses import dataclass
from typing import Literal

from bench.results import Measurement, Run
from bench.stats import Summary, more_is_better

_NOISE = 0.05  # a few rounds can all fall on one side by chance, so a smaller change is never called one


@dataclass(frozen=True)
class Change:
    measurement: Measurement
    before: Summary
    after: Summary

    @property
    def ratio(self) -> float | None:
        return self.after.median / self.before.median if self.before.median else None

    @property
    def direction(self) -> Literal["better", "worse", "same"]:
        """A change counts only if no round of one run lies within the rounds of the other."""
        rose = min(self.after.rounds) > max(self.before.rounds)
        fell = max(self.after.rounds) < min(self.before.rounds)
        if not (rose or fell) or (self.ratio is not None and abs(self.ratio - 1) < _NOISE):
            return "same"
        return "better" if rose == more_is_better(self.measurement.unit) else "worse"


def changes(before: Run, after: Run) -> list[Change]:
    """One for each figure that both runs have."""
    earlier = {_key(measurement): measurement.summary for measurement in before.measurements}
    return [
        Change(measurement, old, measurement.summary)
        for measurement in after.measurements
        if measurement.summary and (old := earlier.get(_key(measurement)))
    ]


def differences(before: Run, after: Run) -> list[str]:
    """What, other than the code, may explain a change."""
    found = [
        f"{name}: {before.machine[name]}, now {now}"
        for name, now in after.machine.items()
        if before.machine.get(name, now) != now
    ]
    return found if before.effort == after.effort else [*found, f"effort: {before.effort}, now {after.effort}"]


def _key(measurement: Measurement) -> tuple[str, ...]:
    return measurement.row, measurement.case, measurement.cores, measurement.unit
