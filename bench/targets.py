"""Judging a row's measurements against its targets."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence

from bench.model import Row, Target
from bench.results import Measurement, Outcome, Verdict
from bench.stats import more_is_better

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


def narrowed(row: Row, cores: str, *, default: bool) -> Row:
    """The row with only the cases that its targets on `cores` name. One that names no cores takes the `default`."""
    targets = [target for target in row.targets if target.cores == cores or (default and target.cores is None)]
    named = {name for target in targets for name in (target.case, *target.against)}
    return dataclasses.replace(row, cases=[case for case in row.cases if case.name in named], targets=targets)


def judge(row: Row, cores: str, measurements: Sequence[Measurement]) -> list[Verdict]:
    by_case = {measurement.case: measurement for measurement in measurements}
    return [_verdict(target, by_case) for target in row.targets if target.cores in (None, cores)]


def _verdict(target: Target, by_case: Mapping[str, Measurement]) -> Verdict:
    ours = by_case[target.case]
    verdict = Verdict(
        *(ours.row, ours.case, ours.cores, " or ".join(target.against) or None),
        *(target.relation, target.must, target.goal, ours.unit, "not measured"),
    )
    summaries = {name: found for name in (target.case, *target.against) if (found := by_case[name].summary)}
    figures = {name: summary.median for name, summary in summaries.items()}
    # Beating the peers that happen to be installed is not beating the best of them.
    if any(name not in figures for name in (target.case, *target.against)):
        return verdict
    value, rounds, best = figures[target.case], summaries[target.case].rounds, None
    if target.against:
        best = (max if more_is_better(ours.unit) else min)(target.against, key=figures.__getitem__)
        value /= figures[best]
        rounds = [mine / theirs for mine, theirs in zip(rounds, summaries[best].rounds, strict=True)]
    return dataclasses.replace(verdict, against=best, outcome=_outcome(target, value), value=value, rounds=rounds)


def _outcome(target: Target, value: float) -> Outcome:
    within = _RELATIONS[target.relation]
    if target.goal is not None and within(value, target.goal):
        return "goal met"
    return "met" if within(value, target.must) else "missed"
