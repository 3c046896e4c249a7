"""What can be shown of other systems without them. `dev.py check` also type-checks the package for each."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SUBPACKAGES = ("peerbus", "peerbus.actors", "peerbus.supervision", "peerbus.transport")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it imitates other systems on Linux")


def modules():
    found = set()
    for package in SUBPACKAGES:
        root = Path(importlib.util.find_spec(package).origin).parent
        for path in root.rglob("*.py"):
            found.add(".".join([package, *path.relative_to(root).with_suffix("").parts]).removesuffix(".__init__"))
    return sorted(name for name in found if not name.endswith("__main__"))  # those run when imported


def python(*words, **options):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False, **options)


def test_every_module_imports_on_this_system():
    names = modules()
    assert {"peerbus.cli.top", "peerbus.supervision.restart.helper", "peerbus.transport.pipe"} < set(names)
    program = """
import sys
for name in sys.argv[1:]:
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if error.name not in ("cryptography", "mcp", "nkeys", "pydantic", "pydantic_ai"):  # Wine runs without these
            raise
        print(name, "needs", error.name)
"""
    done = python("-c", program, *names)
    print(done.stdout)
    assert done.returncode == 0, done.stderr


@linux_only
@pytest.mark.parametrize("system", ["win32", "darwin"])
def test_every_module_imports_without_what_another_system_lacks(system):
    done = python(HERE / "as_if.py", system, *modules())
    assert done.returncode == 0, done.stderr


@linux_only
@pytest.mark.parametrize(
    ("system", "source", "complaint"),
    [
        ("win32", "import fcntl", "fcntl is missing"),
        ("win32", "from os import geteuid", "cannot import name 'geteuid'"),
        ("win32", "import signal; signal.SIGKILL", "SIGKILL is missing"),
        ("darwin", "open('/proc/self/stat')", "needs /proc/self/stat"),
    ],
)
def test_the_imitation_catches_a_planted_fault(tmp_path, system, source, complaint):
    (tmp_path / "peerbus_planted.py").write_text(source)
    done = python(HERE / "as_if.py", system, "peerbus_planted", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert done.returncode != 0
    assert complaint in done.stderr


@linux_only
def test_on_macos_a_host_finds_out_how_to_restart_without_proc(tmp_path):
    program = """
import os, as_if
as_if.pretend("darwin")
from peerbus.supervision import restart
for launch in (restart.this_process(), restart.other_process(os.getpid())):
    print(launch.outputs[0], launch.environment["MARK"])
"""
    with open(tmp_path / "output", "w") as output:
        environment = {**os.environ, "PYTHONPATH": str(HERE), "MARK": "kept"}
        subprocess.run([sys.executable, "-c", program], stdout=output, env=environment, check=True)
    assert (tmp_path / "output").read_text() == f"{tmp_path / 'output'} kept\n" * 2
