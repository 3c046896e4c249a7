"""`peerbus.transport.pipe`'s interface on Unix sockets, so that its bridge to trio can be tested anywhere."""

import os
import select

from peerbus.transport import unix, unix_stream


class _Closable:
    """As with a pipe, a close ends every wait, and a wait keeps alive what it waits on."""

    def __init__(self, sock):
        self._sock = sock
        self._closing = _Bell()

    def _wait(self, event):
        descriptor, closing = self._sock.fileno(), self._closing

        def wait(timeout):
            if closing.rung:
                return True
            poll = select.poll()
            poll.register(descriptor, event)
            poll.register(closing.heard, select.POLLIN)
            return bool(poll.poll(None if timeout is None else timeout * 1000))

        return wait

    def close(self):
        self._closing.ring()
        self._sock.close()


class _Bell:
    def __init__(self):
        self.rung = False
        self.heard, self._rope = os.pipe()

    def ring(self):
        self.rung = True
        os.write(self._rope, b".")

    def __del__(self):
        os.close(self.heard)
        os.close(self._rope)


class Pipe(_Closable):
    def __init__(self, sock):
        super().__init__(sock)
        sock.setblocking(False)
        stream = unix_stream.Stream(sock)
        self.read, self.write = stream.read, stream.write

    def readable(self):
        return self._wait(select.POLLIN)

    def writable(self):
        return self._wait(select.POLLOUT)


class Server(_Closable):
    def __init__(self, address):
        super().__init__(unix.listen(address))

    def acceptable(self):
        return self._wait(select.POLLIN)

    def accept(self):
        return Pipe(self._sock.accept()[0])


def connect(address):
    return (sock := unix.connect(address)) and Pipe(sock)
