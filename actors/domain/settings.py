"""Every setting, with its default and what it accepts."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict

from peerbus.actors.domain import rules
from peerbus.actors.domain.checks import MAX_TEXT_BYTES
from peerbus.actors.domain.errors import BusError, shown, suggestion
from peerbus.actors.domain.rules import Rule

_FOREVER = 10**10  # seconds; keeps sums of times finite

# What binds a model's calls, and no others, while `max_sends_per_window` or `max_wait` is unset.
_MODEL_SENDS = 10
_MODEL_WAIT = 600


class _Accepts(NamedTuple):
    description: str
    test: Callable[[Any], bool]


def _whole(low: int, high: int = 2**53) -> _Accepts:
    span = f"of {low} or more" if high == 2**53 else f"from {low} to {high}"
    return _Accepts(f"a whole number {span}", lambda value: type(value) is int and low <= value <= high)


def _one_of(*words: str) -> _Accepts:
    return _Accepts(" or ".join(map(repr, words)), lambda value: value in words)


def _or_unset(accepts: _Accepts) -> _Accepts:
    return _Accepts(accepts.description, lambda value: value is None or accepts.test(value))


def is_command(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(word, str) for word in value)


_FLAG = _Accepts("true or false", lambda value: type(value) is bool)
_PAUSE = _Accepts("seconds, 0 or more", lambda value: type(value) in (int, float) and 0 <= value <= _FOREVER)
_SPAN = _Accepts("seconds, above 0", lambda value: _PAUSE.test(value) and value > 0)
_COMMAND = _Accepts("a command as a list of strings", lambda value: value is None or is_command(value))
_URL = _Accepts(
    "an http:// or https:// URL",
    lambda value: value is None or (isinstance(value, str) and value.startswith(("http://", "https://"))),
)
_RULES = _Accepts(
    "a list of Allow and SameWorkspace rules",
    lambda value: isinstance(value, list | tuple) and all(isinstance(rule, Rule) for rule in value),
)


def _setting(default: object, accepts: _Accepts, *, decides: bool = False) -> Any:
    """`decides` marks what other hosts need in order to admit mail in this one's name."""
    return dataclasses.field(default=default, metadata={"accepts": accepts, "decides": decides})


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    allow: tuple[Rule, ...] = _setting((), _RULES, decides=True)
    max_message_bytes: int = _setting(1048576, _whole(1, MAX_TEXT_BYTES), decides=True)
    max_answer_bytes: int = _setting(1048576, _whole(1, MAX_TEXT_BYTES))
    max_sends_per_window: int | None = _setting(None, _or_unset(_whole(1)), decides=True)
    rate_window: float = _setting(60, _SPAN, decides=True)
    max_pending_per_pair: int = _setting(1000, _whole(0), decides=True)
    max_chain: int = _setting(40, _whole(0), decides=True)
    max_attempts: int = _setting(3, _whole(1))
    roster_scope: str = _setting("allowed", _one_of("allowed", "all"))
    wait_timeout: float = _setting(60, _PAUSE)
    ask_busy_timeout: float = _setting(30, _PAUSE)
    max_wait: float | None = _setting(None, _or_unset(_PAUSE))
    resumed_idle: float = _setting(600, _PAUSE)
    cross_process: bool = _setting(False, _FLAG, decides=True)
    cross_process_timeout: float = _setting(2, _SPAN)
    close_timeout: float = _setting(5, _PAUSE)
    durability: str = _setting("process", _one_of("process", "power"))
    retention: float = _setting(30 * 86400, _SPAN)
    allow_restart: bool = _setting(False, _FLAG)
    restart_mode: str = _setting("auto", _one_of("auto", "spawn", "exec"))
    restart_command: list[str] | None = _setting(None, _COMMAND)
    restart_health_url: str | None = _setting(None, _URL)
    restart_cooldown: float = _setting(60, _PAUSE)
    restart_drain_timeout: float = _setting(30, _PAUSE)
    restart_start_timeout: float = _setting(30, _SPAN)
    max_restart_chain: int = _setting(3, _whole(1))

    def send_limit(self, *, by_model: bool) -> int | None:
        """How many such sends fit in a pair's window. None if they are neither limited nor counted."""
        if self.max_sends_per_window is not None:
            return self.max_sends_per_window
        return _MODEL_SENDS if by_model else None

    def longest_wait(self, *, by_model: bool) -> float:
        """The seconds after which such an ask or wait ends, whatever timeout it names."""
        if self.max_wait is not None:
            return self.max_wait
        return _MODEL_WAIT if by_model else _FOREVER


class SettingKeywords(TypedDict, total=False):
    """`Settings` as the keywords of `open_host`, for type checkers."""

    allow: Sequence[Rule]
    max_message_bytes: int
    max_answer_bytes: int
    max_sends_per_window: int | None
    rate_window: float
    max_pending_per_pair: int
    max_chain: int
    max_attempts: int
    roster_scope: Literal["allowed", "all"]
    wait_timeout: float
    ask_busy_timeout: float
    max_wait: float | None
    resumed_idle: float
    cross_process: bool
    cross_process_timeout: float
    close_timeout: float
    durability: Literal["process", "power"]
    retention: float
    allow_restart: bool
    restart_mode: Literal["auto", "spawn", "exec"]
    restart_command: list[str] | None
    restart_health_url: str | None
    restart_cooldown: float
    restart_drain_timeout: float
    restart_start_timeout: float
    max_restart_chain: int


FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def check(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if key not in FIELDS:
            raise BusError("invalid-config", f"unknown setting {shown(key)}; {suggestion(key, FIELDS)}")
        accepts = FIELDS[key].metadata["accepts"]
        if not accepts.test(value):
            raise BusError("invalid-config", f"{key} must be {accepts.description}, not {shown(value)}")


def combine(file: Mapping[str, Any], keywords: Mapping[str, Any]) -> Settings:
    """Keywords override the file, except that rules add up."""
    return Settings(**{**file, **keywords, "allow": (*file.get("allow", ()), *keywords.get("allow", ()))})


def to_policy(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that a host records for others, as plain data."""
    policy = {key: value for key, value in keywords.items() if FIELDS[key].metadata["decides"]}
    return {**policy, "allow": [rules.to_table(rule) for rule in policy.get("allow", ())]}


def from_policy(policy: Mapping[str, Any]) -> dict[str, Any]:
    return {**policy, "allow": [rules.from_table(table) for table in policy.get("allow", ())]}
