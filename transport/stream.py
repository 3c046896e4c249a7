"""This system's `Stream` and `Acceptor`."""

import sys

if sys.platform == "win32":
    from peerbus.transport.pipe_stream import Acceptor, Stream
else:
    from peerbus.transport.unix_stream import Acceptor, Stream

__all__ = ["Acceptor", "Stream"]
