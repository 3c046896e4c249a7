"""Pinned copies of the real clients, kept in the checkout's git-ignored ``.clients/``.

Each accessor returns a path, and installs on first use. That needs the network, which the tests do not have:
``python -m tests.clients`` calls `install_all` before it cuts them off.
"""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import fasteners

CLIENTS = Path(__file__).resolve().parents[2] / ".clients"

DSH_VERSION = "0.2.1rc2"
CLAUDE_VERSION = "2.1.358"
CODEX_VERSION = "0.177.4"
PLAYWRIGHT_VERSION = "1.66.1"

# Rows of DSH that call its makers' servers or the web.
DSH_ONLINE_ROWS = (
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
    "llm-deepseek-account",
    "web-search-deepseek",
    "web-deepseek-api",
    "web-fetch-http",
    "tool-web",
)


def is_offline():
    """Whether this process has no network but loopback. Real clients call home, so they run only then."""
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def _installed(name, command):
    """The folder `name`, filled once by the command that `command(folder)` returns."""
    folder = CLIENTS / name
    done = folder / ".installed"
    if not done.exists():
        with fasteners.InterProcessLock(CLIENTS / f"{name}.lock"):
            if not done.exists():
                print(f"Installing {name} into {CLIENTS} ...", file=sys.stderr, flush=True)
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                subprocess.run(command(folder), check=True)
                done.touch()
    return folder


def _pip(name, requirement):
    options = ["--quiet", "--disable-pip-version-check", "--no-compile"]
    return _installed(name, lambda to: [sys.executable, "-m", "pip", "install", *options, "--target", to, requirement])


def _npm(name, package):
    options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
    return _installed(name, lambda to: ["npm", "install", *options, "--prefix", to, package]) / "node_modules"


def dsh():
    """DSH's executable."""
    folder = _pip(f"dsh-{DSH_VERSION}", f"deepseek-harness-runtime-bin=={DSH_VERSION}")
    ask = "from deepseek_harness_runtime import bundled_runtime_path as path; print(path())"
    return Path(subprocess.check_output([sys.executable, "-c", ask], cwd=folder, text=True).strip())


def dsh_environment(user_home, model_url):
    """The whole environment for a DSH that lives in the folder `user_home` and talks to the scripted model."""
    return {
        "PATH": os.defpath,
        "HOME": str(user_home),
        "DSH_HOME": str(Path(user_home, ".dsh")),
        "DEEPSEEK_BASE_URL": model_url,
        "DEEPSEEK_API_KEY": "dummy",
        "DSH_TELEMETRY_DISABLED": "1",
    }


def dsh_offline_patch(folder):
    """Writes a file for ``dsh --patch`` that turns the online rows off."""
    path = Path(folder, "offline.patch.yml")
    path.write_text("".join(f"- {{id: {row}, disabled: true}}\n" for row in DSH_ONLINE_ROWS))
    return path


def claude():
    """Claude Code's native executable."""
    modules = _npm(f"claude-{CLAUDE_VERSION}", f"@anthropic-ai/claude-code@{CLAUDE_VERSION}")
    return min(modules.glob("@anthropic-ai/claude-code-*/claude"))


def codex():
    """Codex's native executable."""
    modules = _npm(f"codex-{CODEX_VERSION}", f"@openai/codex@{CODEX_VERSION}")
    return min(path for path in modules.glob("@openai/codex-*/vendor/**/codex") if path.is_file())


def playwright():
    """The folder to put on ``sys.path`` to import Playwright. It holds compiled modules, so it is per Python."""
    return _pip(f"playwright-{PLAYWRIGHT_VERSION}-{sys.implementation.cache_tag}", f"playwright=={PLAYWRIGHT_VERSION}")


def _system(name):
    """A program of the system's. Only root can install Debian's."""
    if not shutil.which(name) and os.geteuid() == 0 and shutil.which("apt-get"):
        print(f"Installing Debian's {name} ...", file=sys.stderr, flush=True)
        for arguments in (["update"], ["install", "--yes", "--no-install-recommends", name]):
            subprocess.run(["apt-get", "-qq", *arguments], check=True, stdout=subprocess.DEVNULL)
    found = shutil.which(name)
    if not found:
        raise FileNotFoundError(f"these tests need `{name}` on PATH: install your system's package of that name")
    return Path(found)


def chromium():
    return _system("chromium")


def install_all():
    for name in ("git", "tmux"):
        _system(name)
    for tool in (dsh, claude, codex, playwright, chromium):
        tool()
