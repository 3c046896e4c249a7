"""The types of what a host takes as its `agents`, for an adapter's annotations."""

from peerbus.runners.endings import TextWithData
from peerbus.runners.function import TurnFunction
from peerbus.runners.per_session import PerSession
from peerbus.runners.with_policy import Agent

__all__ = ["Agent", "PerSession", "TextWithData", "TurnFunction"]
