"""How much is heard of what one home sends past the stream. The hub slows down only what it stores.

A hello that is dropped does no harm, since the next says it all again. An honest home uses a quarter of its ration.
A direct bundle that is dropped comes again through the stream.
"""

import math

from peerbus.actors.homes.frames import MAX_DIRECT, Hello

_SECOND = 1000.0  # what a home's hellos may cost in one second
_EACH = 2.0
_BYTE = 1 / 512
_OFFERS = 50.0  # they may be written to the store, and answered with ours
_PROBE = 0.25
_DEPTHS = 5.0  # they may change ours

# Of the direct bundles that wait for a pass. An honest home stays well below both.
_WAITING_BUNDLES, _WAITING_BYTES = 2 * MAX_DIRECT, 16 << 20


class Ration:
    def __init__(self) -> None:
        self._began = -math.inf
        self._spent = 0.0
        self.waiting: dict[int, int] = {}  # the size of each direct bundle that waits for a pass, by its `id()`

    def admits_hello(self, payload: bytes, now: float) -> bool:
        """Before it is unpacked. However large, the first of a second is admitted."""
        if now - self._began >= 1:
            self._began, self._spent = now, 0
        if self._spent >= _SECOND:
            return False
        self._spent += _EACH + _BYTE * len(payload)
        return True

    def charge(self, hello: Hello) -> None:
        self._spent += _OFFERS * (hello.offers is not None) + _DEPTHS * bool(hello.depths)
        self._spent += _PROBE * len(hello.probes)

    @property
    def has_room_for_bundle(self) -> bool:
        return len(self.waiting) < _WAITING_BUNDLES and sum(self.waiting.values()) < _WAITING_BYTES
