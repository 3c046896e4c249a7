"""The helper's entry point, run by its path: ``boot.py HOME RESTART_ID PACKAGE_FOLDER...``.

The helper is needed most when the application is broken. So it runs without ``site`` (a ``.pth`` file or
``sitecustomize`` could load the application) and with only the standard library on its path. The few
packages that it needs are loaded from the very folders that the host has them from.
"""

import importlib
import importlib.util
import os
import sys
import types
from typing import TYPE_CHECKING

assert sys.platform != "win32" or not TYPE_CHECKING  # A restart is refused there.


def main(home: str, restart_id: str, *package_folders: str) -> None:
    if os.fork():  # The host reaps this first process at once, and is left with no child to look after.
        os._exit(0)
    for folder in package_folders:
        name = os.path.basename(folder)
        spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    supervision = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    for name, path in (("peerbus", []), ("peerbus.supervision", [supervision])):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = path
    importlib.import_module("peerbus.supervision.restart.helper").main(home, restart_id)


if __name__ == "__main__":
    main(*sys.argv[1:])
