"""Judging a row's measurements against its targets."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence

from bench.model import Row, Target
from bench.results import Measurement, Verdict
from bench.stats import more_is_better

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


def judge(row: Row, cores: str, measurements: Sequence[Measurement]) -> list[Verdict]:
    by_case = {measurement.case: measurement for measurement in measurements}
    return [_verdict(target, by_case) for target in row.targets if target.cores in (None, cores)]


def _verdict(target: Target, by_case: Mapping[str, Measurement]) -> Verdict:
    ours = by_case[target.case]
    verdict = Verdict(
        *(ours.row, ours.case, ours.cores, target.statistic, " or ".join(target.against) or None),
        *(target.relation, target.limit, ours.unit, "not measured"),
    )
    summaries = {name: found for name in (target.case, *target.against) if (found := by_case[name].summary)}
    figures = {name: getattr(summary, target.statistic) for name, summary in summaries.items()}
    # Beating the peers that happen to be installed is not beating the best of them.
    if any(figures.get(name) is None for name in (target.case, *target.against)):
        return verdict
    value, rounds, best = figures[target.case], summaries[target.case].rounds, None
    if target.against:
        best = (max if more_is_better(ours.unit) else min)(target.against, key=figures.__getitem__)
        value /= figures[best]
        rounds = [mine / theirs for mine, theirs in zip(rounds, summaries[best].rounds, strict=True)]
    return dataclasses.replace(
        verdict,
        against=best,
        outcome="met" if _RELATIONS[target.relation](value, target.limit) else "missed",
        value=value,
        rounds=rounds if target.statistic == "median" else [],
    )
