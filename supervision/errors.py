"""What callers and supervisors learn when a child ends badly."""

import pykka


class ActorCrashed(pykka.ActorDeadError):
    """The actor crashed while it held this call. Its successor may be called at once."""


class ActorStopped(pykka.ActorDeadError):
    """The actor is gone for good."""


class GaveUp(Exception):
    """A supervisor saw more restarts than it tolerates. `__cause__` is the last crash."""


class Killed(Exception):
    """The exit reason of a child that was crashed on purpose."""


class ProcessFailed(Exception):
    """The exit reason of a subprocess whose status was not 0."""
