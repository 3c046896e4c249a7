"""Checking data against a type. pydantic does it, and is imported only by a program that asks for that."""

from __future__ import annotations

import functools
import json
from typing import Any

from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown

_MAX_NAMED = 5  # faults in one error


class Unfit(Exception):
    """Data that is not of its type. The text names fields, and quotes no value."""


class Validator:
    def __init__(self, kind: Any, name: str) -> None:
        try:
            import pydantic
        except ImportError:
            raise checks.invalid(f"{name} needs pydantic; install it") from None
        try:
            self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(kind)
        except Exception as error:  # what pydantic raises depends on how wrong the argument is
            raise checks.invalid(f"{name} must be a type that pydantic knows, not {shown(kind)}") from error
        self._error = pydantic.ValidationError
        self._kind = kind.__name__ if isinstance(kind, type) else str(kind)

    def check(self, data: object, text: str = "") -> Any:
        """Without data, the text is read as JSON: that is all a model or the command line can send."""
        try:
            if data is None and text.lstrip().startswith(("{", "[")):
                return self._adapter.validate_json(text)
            return self._from_plain(data)
        except self._error as error:
            faults = [f"{'.'.join(map(str, each['loc'])) or 'data'}: {each['msg']}" for each in error.errors()]
            raise Unfit(f"the data is no {self._kind} ({'; '.join(faults[:_MAX_NAMED])})") from None

    def _from_plain(self, data: object) -> Any:
        """Dates, enums and tuples travel as they would in JSON. A strict type takes them only if told so."""
        try:
            return self._adapter.validate_python(data)
        except self._error as unfit:
            try:
                written = json.dumps(data)
            except TypeError:  # it holds bytes
                raise unfit from None
        return self._adapter.validate_json(written)


def validator(kind: Any, name: str) -> Validator:
    try:
        hash(kind)
    except TypeError:
        return Validator(kind, name)
    return _remembered(kind, name)


_remembered = functools.lru_cache(maxsize=256)(Validator)  # making one takes about a millisecond
