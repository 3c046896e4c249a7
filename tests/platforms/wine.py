"""Runs tests on Windows's CPython under Wine. For x86-64 Linux, with micromamba on the PATH.

    python -m tests.platforms.wine [--keep FOLDER] [pytest's arguments]

It installs CPython from conda-forge and the wheels from PyPI into a throw-away folder, or into FOLDER for the
next run. If Wine is missing, it installs Debian's, which needs root.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import tomllib
from contextlib import nullcontext
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PYTHON = "3.12"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
# Not pydantic, which needs a DLL that Wine 8 lacks, nor what only a hub needs.
EXTRAS = ["nats-py", "opentelemetry-api", "starlette", "uvicorn"]
TOOLS = ["anyio", "gevent", "hypothesis", "pytest", "pytest-timeout", "pytest-trio"]
WINDOWS_ONLY = ["cffi", "colorama"]  # pip judges environment markers by the system that it runs on


def run(*command):
    subprocess.run([str(word) for word in command], check=True)


def install_wine():
    if not shutil.which("wine"):
        run("apt-get", "update")
        run("apt-get", "install", "--yes", "--no-install-recommends", "wine", "wine64")


def install_python(prefix):
    packages = prefix / "Lib" / "site-packages"
    wanted, stamp = [*PROJECT["project"]["dependencies"], *EXTRAS, *TOOLS, *WINDOWS_ONLY], prefix / "installed"
    if not stamp.exists() or stamp.read_text() != str(wanted):
        shutil.rmtree(prefix, ignore_errors=True)
        conda = ["--platform", "win-64", "--override-channels", "--channel", "conda-forge", f"python={PYTHON}"]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *conda)
        wheels = ["--platform", "win_amd64", "--python-version", PYTHON, "--only-binary", ":all:"]
        run(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", packages, *wheels, *wanted)
        with open(packages / "trio" / "_core" / "_io_windows.py", "a") as file:
            file.write("\nfrom wine_io import WineIOManager as WindowsIOManager\n")
        stamp.write_text(str(wanted))
    shutil.copy(HERE / "wine_io.py", packages)
    shutil.rmtree(packages / "peerbus", ignore_errors=True)
    for name, folder in PROJECT["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / folder, packages.joinpath(*name.split(".")))


def test(folder, arguments):
    environment = {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(folder),
        "WINEPREFIX": str(folder / "wine"),
        "WINEDEBUG": "-all",
        # No dialogs, no WMI (Python asks it for the version, and Wine aborts), and Microsoft's C runtime.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,wbemprox=;ucrtbase=n,b",
    }
    subprocess.run(["wine", "winecfg", "-v", "win10"], env=environment, capture_output=True, check=False)
    command = ["wine", folder / "wine-python" / "python.exe", "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    # Through a pipe: Python cannot start on every kind of descriptor that Wine may be handed.
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, env=environment, **streams) as pytest:
        copying = threading.Thread(target=copy_output, args=(pytest.stdout,))
        copying.start()
        try:
            return pytest.wait()  # not for the end of its output, which a stray child may hold open
        finally:
            for option in ("--kill", "--wait"):  # the server of this prefix alone, with all that it runs
                subprocess.run(["wineserver", option], env=environment, check=False)
            copying.join()


def copy_output(stream):
    while data := stream.read1():
        os.write(1, data)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", metavar="FOLDER", type=Path)
    options, arguments = parser.parse_known_args()
    if not shutil.which("micromamba"):
        parser.error("micromamba is not on the PATH")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that Wine is stopped
    install_wine()
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        install_python(folder / "wine-python")
        return test(folder, arguments or ["tests/platforms", "tests/transport"])


if __name__ == "__main__":
    sys.exit(main())
