"""What the transport raises, split by what the caller should do next."""


class TransportError(Exception):
    """The peer cannot be reached, or cannot be used."""


class ProtocolError(TransportError):
    """Bytes that are no frame came in, or a value that cannot be a frame was to go out."""


class HandshakeRefused(TransportError):
    """The listener turned the dialer away. `reason` is `version`, `host` or `token`."""

    def __init__(self, message: str, reason: str = "token") -> None:
        super().__init__(message)
        self.reason = reason


class LinkClosed(TransportError):
    """The link has ended. Frames that it accepted earlier may or may not have arrived."""


class LinkFull(TransportError):
    """The peer is too far behind. Nothing of this frame was queued, and the link still works."""


class UnsafePath(TransportError):
    """A folder is not what it must be to hold private files. A person has to look at it."""
