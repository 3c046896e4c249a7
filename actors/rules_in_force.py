"""The config file's rules with a host's keywords, following the file's edits."""

import logging
from collections.abc import Mapping
from typing import Any

from peerbus.actors.config_file import ConfigFile
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.rulebook import Rulebook

log = logging.getLogger("peerbus")


class RulesInForce:
    """It outlives a crash of the allowlist, since a broken file cannot give the last good rules again."""

    def __init__(self, config: ConfigFile, keywords: Mapping[str, Any]) -> None:
        self._config = config
        self._keywords = keywords
        self._at_start = config.config.settings  # only the file's rules follow its edits
        self._problem: str | None = None
        self._book = Rulebook(self._at_start, keywords)

    def current(self) -> Rulebook:
        try:
            if self._config.refresh():
                self._problem = None
                self._book = Rulebook(
                    {**self._at_start, "allow": self._config.config.settings["allow"]}, self._keywords
                )
        except BusError as error:
            if error.message != self._problem:
                log.error("%s; the last good rules stay in force", error.message)
            self._problem = error.message
        return self._book
