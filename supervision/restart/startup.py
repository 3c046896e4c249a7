"""What this process looked like when it began. Import it as early as possible; it loads only ``os``."""

import os

#: Tells a new host which restart it belongs to.
VARIABLE = "PEERBUS_RESTART"


def inheritable_descriptors() -> set[int]:
    """The descriptors that an ``exec`` would pass on."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        try:
            if os.get_inheritable(descriptor):
                found.add(descriptor)
        except OSError:  # The listing's own descriptor.
            continue
    return found


def _cwd() -> str:
    try:
        return os.getcwd()
    except OSError:  # Deleted. That rules out a restart, but not an import.
        return ""


# Taken out at once, so that no child process takes itself for the new host.
marker = os.environ.pop(VARIABLE, None)
environment = dict(os.environ)
cwd = _cwd()
descriptors = inheritable_descriptors()
