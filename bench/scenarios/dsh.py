"""`bus_send` inside a real DSH, beside the one listing of its stored sessions that dsh-peer-bus makes for each send.

Both are timed inside DSH. It is installed on first use, and runs with no network.
"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from bench.steps import Steps, bodies, expect
from tests.clients.dsh.rig import Dsh, DshHome
from tests.clients.offline import offline

_STORE = """
const persistence = ctx.get('sessionPersistence'), { header } = ctx.get('agents').get('sender').session
for (let number = 0; number < count; number++) {
  const log = await persistence.create({ ...header, id: `stored-${number}` })
  await log.flush()
  await log.close()
}
"""
_LIST = """
const start = performance.now()
const { length } = await ctx.get('sessionPersistence').list()
return [performance.now() - start, length]
"""
# Through DSH's whole tool pipeline, as a model's call goes. The target is in mid-turn, so its mail stays queued.
_SEND = """
const call = { callId: crypto.randomUUID(), name: 'bus_send', arguments: { target: 'target', text } }
const start = performance.now()
const result = await ctx.get('tools').execute({ ...call, agent: ctx.get('agents').get('sender'), signal: kept.signal })
return [performance.now() - start, result.value ?? result]
"""
_HOLD_TARGET = """
kept.signal = new AbortController().signal
ctx.on('agent/pre-step', () => new Promise(() => {}))
const content = [{ type: 'text', text: 'work' }]
ctx.get('agents').get('target').followup({ id: 'work', role: 'user', content, source: { kind: 'user' } })
"""


@contextlib.asynccontextmanager
async def scenario(place: Path, *, stored: int) -> AsyncIterator[Steps]:
    home, texts = DshHome(place, "http://127.0.0.1:1"), bodies()  # no step reaches a model
    home.install(allow=[{"from": "*", "to": "*"}], maxSendsPerWindow=10**9, maxPendingPerPair=0)
    with contextlib.closing(Dsh(home, "acp", wrap=offline)) as dsh:
        dsh.start().create("sender")
        dsh.js(_STORE, count=stored)
        dsh.stop()
        dsh.start().js("await ctx.get('agents').resume({ resumeSessionId: 'sender' })")
        dsh.create("target")
        dsh.js(_HOLD_TARGET)
        expect(dsh.command("target", f"/bus allow stored-{stored - 1}")["kind"], "success")  # they are on the bus
        sent = 0

        async def send() -> float:
            nonlocal sent
            milliseconds, result = dsh.js(_SEND, text=next(texts))
            sent += 1
            expect(result.get("pendingFromYou", result), sent)
            return float(milliseconds / 1000)

        async def list_stored() -> float:
            milliseconds, count = dsh.js(_LIST)
            expect(count, stored + 2)
            return float(milliseconds / 1000)

        yield {"send": send, "list": list_stored}
