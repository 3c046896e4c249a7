"""A real DSH in a throw-away home, wired up by `peerbus install dsh`."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from peerbus.supervision import processes
from tests.clients import tools

PATIENCE = 40  # seconds; DSH starts in about two, on a machine that does nothing else

_CREATE = """
const controller = ctx.get('sessionController'), presets = ctx.get('agentPresets')
if (controller) {
  const { id: workspaceId } = await ctx.get('workspaceRegistry').create(cwd)
  await controller.create({ sessionId: id, workspaceId, agentPreset: preset ?? undefined })
  if (route) await controller.selectModel({ sessionId: id, ...route })
} else {
  kept[id] = await ctx.get('agents').create({
    sessionId: id,
    meta: { cwd, ...(preset && { agentPreset: preset }) },
    agentOptions: route ?? ctx.get('agentDefaultModel').currentSelection(),
    setup: async (agentCtx) => void (preset && (await presets.mount(agentCtx, preset))),
  })
}
const { session } = ctx.get('agents').get(id)
ctx.get('sessionTitle').rename(session, title)
await ctx.get('sessions').flush(session)
"""


def eventually(look, what="it"):
    """The first true result of `look`, for what only another process can bring about."""
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, f"{what} did not happen"
        time.sleep(0.02)
    return found


class DshHome:
    def __init__(self, folder, model_url):
        self.user = Path(folder)
        self.environment = tools.dsh_environment(self.user, model_url)
        self.path = Path(self.environment["DSH_HOME"])
        self.bus = self.path / "peerbus"
        self.project = self.user / "project"
        self.patch = self.path / "cordis.patch.yml"
        for each in (self.path, self.project):
            each.mkdir(parents=True)

    def peerbus(self, *words):
        command = [sys.executable, "-m", "peerbus", *map(str, words)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def install(self, *options, **settings):
        """`settings` go into the row, as a user would put them there."""
        self.peerbus("install", "dsh", *options)
        if settings:
            head, mark, row = self.patch.read_text().partition("- insert:")
            patches = yaml.safe_load(mark + row)
            patches[0]["insert"][0]["config"].update(settings)
            draft = self.user / "draft"
            draft.write_text(head + yaml.safe_dump(patches))
            draft.replace(self.patch)
        return self


class Dsh:
    """Running until `close`. `wrap` makes a command of the command, for a caller that has a network."""

    def __init__(self, home, profile, *arguments, patches=(), wrap=list):
        self.home = home
        self._folder = tempfile.TemporaryDirectory(prefix="dsh")  # a short path, for the socket
        folder, web = Path(self._folder.name), profile == "web"
        self._socket = str(folder / "control")
        self._known = set()
        plugin = str(Path(__file__).with_name("control.mjs"))
        patches = [
            *[{"id": "workspace-controller", "disabled": True}] * web,
            {"id": "session-title-llm", "disabled": True},
            {"insert": [{"id": "test-control", "name": plugin, "config": {"socket": self._socket, "web": web}}]},
            *patches,
        ]
        (folder / "test.yml").write_text(json.dumps(patches))
        self.command_line = wrap(
            [
                *(tools.dsh(), profile, "--patch", tools.dsh_offline_patch(folder), "--patch", folder / "test.yml"),
                *(arguments or (["--no-open", "--port", "0"] if web else [])),
            ]
        )
        self.log = folder / "output"
        self.process = None

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command_line,
                env=self.home.environment,
                cwd=self.home.project,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: self.process.poll() is not None or self.pid() == self.process.pid, "DSH's start")
        assert self.process.poll() is None, self.log.read_text()
        return self

    def js(self, code, **given):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(PATIENCE)
            connection.connect(self._socket)
            connection.sendall(f"{json.dumps({'code': code, 'given': given})}\n".encode())
            with connection.makefile() as lines:
                answer = json.loads(lines.readline())
        assert "error" not in answer, answer["error"]
        return answer.get("value")

    def pid(self):
        """Of the DSH that answers now, which after a restart is not the one that was started."""
        try:
            return self.js("return process.pid")
        except (OSError, ValueError):
            return None

    def host(self):
        """The plugin's child."""

        def find():
            for child in psutil.Process(self.pid()).children():
                with contextlib.suppress(psutil.Error):
                    if "peerbus.agents.dsh" in child.cmdline():
                        return child
            return None

        return eventually(find, "the host's start")

    def create(self, id, *, title=None, preset=None, route=None):
        self.js(_CREATE, id=id, cwd=str(self.home.project), title=title or f"Title of {id}", preset=preset, route=route)

    def command(self, id, line):
        code = "return ctx.get('commands').execute(ctx.get('agents').get(id), line, [], new AbortController().signal)"
        return (self.js(code, id=id, line=line) or {}).get("result")

    def events(self, id, type):
        code = "return ctx.get('agents').get(id).session.snapshotEvents().filter((e) => e.type === type)"
        return [event["data"] for event in self.js(code, id=id, type=type)]

    def is_live(self, id):
        return self.js("return !!ctx.get('agents').get(id)", id=id)

    def family(self):
        """This DSH and what it has started. After a restart the helper is its parent, and ends with it."""
        pids = {self.pid(), self.process.pid if self.process.poll() is None else None} - {None}
        found = [psutil.Process(pid) for pid in pids]
        return [*found, *(child for each in found for child in each.children(recursive=True))]

    def stop(self, *, kill=False):
        """The signal goes to DSH alone: its children must end by themselves."""
        family = self.family()
        try:
            for each in family[:1]:
                each.kill() if kill else each.terminate()
            eventually(lambda: all(processes.is_gone(each.pid) for each in family), "the end of DSH and its children")
        finally:
            for each in family:
                with contextlib.suppress(psutil.Error):
                    each.kill()
            self.process.wait()
            self.process.stdin.close()

    def close(self):
        try:
            if self.process is not None:
                self.stop(kill=True)
        finally:
            self._folder.cleanup()
