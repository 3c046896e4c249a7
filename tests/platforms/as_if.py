"""`as_if.py SYSTEM MODULE...`: imports the modules on Linux, with what SYSTEM lacks taken away from peerbus.

Other packages see the real system, since they choose their own back ends by it.
"""

import builtins
import importlib
import sys
import types

_POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
_WINDOWS_MODULES = {"_winapi", "msvcrt"}
# Names that only Unix has, by their beginnings. For `signal`, the few that Windows has are listed instead.
_POSIX_NAMES = {
    "os": (
        *("chown", "fchmod", "fchown", "fork", "getegid", "geteuid", "getgid", "getpg", "getsid", "getuid", "killpg"),
        *("mkfifo", "O_CLOEXEC", "O_DIRECTORY", "O_NOCTTY", "O_NOFOLLOW", "O_NONBLOCK", "P_PID", "pidfd", "pread"),
        *("pwrite", "register_at_fork", "sched", "setpg", "setsid", "sysconf", "uname", "waitid", "WEXITED", "WNO"),
    ),
    "select": ("epoll", "poll", "EPOLL", "POLL"),
    "socket": ("AF_UNIX", "MSG_DONTWAIT", "MSG_NOSIGNAL", "SO_PEERCRED"),
    "signal": ("",),
}
_WINDOWS_SIGNAL = {"SIG_DFL", "SIG_IGN", "SIGABRT", "SIGINT", "SIGTERM", "Signals", "default_int_handler", "getsignal"}
_WINDOWS_SIGNAL |= {"raise_signal", "signal"}
_LINUX_NAMES = {
    "os": ("pidfd", "sched_getaffinity", "waitid"),
    "select": ("epoll", "EPOLL"),
    "socket": ("SO_PEERCRED",),
}


class _Masked(types.ModuleType):
    def __init__(self, real, missing=(), **changed):
        vars(self).update(changed, _real=real, _missing=missing)

    def __getattr__(self, name):
        if name.startswith(self._missing) and name not in _WINDOWS_SIGNAL:
            raise AttributeError(f"{self._real.__name__}.{name} is missing on this system")
        return getattr(self._real, name)


def pretend(system):
    real_import, windows = builtins.__import__, system == "win32"
    missing = _POSIX_NAMES if windows else _LINUX_NAMES

    def masking(name, globals=None, *rest, **options):
        if not (globals or {}).get("__name__", "").startswith("peerbus"):
            return real_import(name, globals, *rest, **options)
        if windows and name in _POSIX_MODULES:
            raise ModuleNotFoundError(f"{name} is missing on this system")
        if windows and name in _WINDOWS_MODULES:
            return types.ModuleType(name)
        module = real_import(name, globals, *rest, **options)
        if name == "sys":
            return _Masked(module, platform=system)
        return _Masked(module, missing[name]) if name in missing else module

    def no_proc(event, arguments):
        ours = event in ("open", "os.listdir", "os.scandir") and sys._getframe(1).f_globals.get("__name__", "")
        if ours and ours.startswith("peerbus") and str(arguments[0]).startswith("/proc"):
            raise SystemExit(f"{ours} needs {arguments[0]}")  # which no handler of OSError can swallow

    builtins.__import__ = masking
    sys.addaudithook(no_proc)


if __name__ == "__main__":
    pretend(sys.argv[1])
    for module in sys.argv[2:]:
        importlib.import_module(module)
