"""A run's results, and the JSON file that holds them."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bench.model import Unit
from bench.stats import Summary

FORMAT = 2

Outcome = Literal["goal met", "met", "missed", "not measured"]


@dataclass(frozen=True)
class Measurement:
    """Has a `summary`, or else says why it was `skipped` or how it `failed`."""

    row: str
    case: str
    cores: str
    unit: Unit
    durability: str
    summary: Summary | None = None
    skipped: str | None = None
    failed: str | None = None


@dataclass(frozen=True)
class Verdict:
    """A target as measured. `value` is a ratio if there is something to be `against`; `rounds` has it for each."""

    row: str
    case: str
    cores: str
    against: str | None
    relation: str
    must: float
    goal: float | None
    unit: Unit
    outcome: Outcome
    value: float | None = None
    rounds: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    started: str
    effort: str
    machine: dict[str, str]
    measurements: list[Measurement] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)


def save(run: Run, path: Path) -> None:
    path.write_text(json.dumps({"format": FORMAT, **dataclasses.asdict(run)}, indent=1) + "\n", encoding="utf-8")


def load(path: Path) -> Run:
    """Raises `ValueError` with the cause."""
    try:
        data = json.loads(path.read_text(encoding="utf-8"))
        if data["format"] != FORMAT:
            raise ValueError(f"it has format {data['format']!r}, and this benchmark reads {FORMAT}")
        measurements = [_measurement(fields) for fields in data["measurements"]]
        verdicts = [Verdict(**fields) for fields in data["verdicts"]]
        return Run(data["started"], data["effort"], dict(data["machine"]), measurements, verdicts)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except KeyError as error:
        raise ValueError(f"{path} is not a saved run: it has no {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a saved run: {error}") from None


def _measurement(fields: dict[str, Any]) -> Measurement:
    return Measurement(**{**fields, "summary": fields["summary"] and Summary(**fields["summary"])})
