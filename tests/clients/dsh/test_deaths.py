"""The host or DSH dies at each step of a delivery, and the model is told the message exactly once."""

import pytest

from tests.clients.dsh.rig import eventually

EVERYONE = [{"from": "*", "to": "*"}]
TEXT = "the one message"

# Each runs `act` inside DSH at one moment, once, for the session `id`.
MOMENTS = {
    "queued in DSH": "const off = ctx.on('agent/inbox/inserted', (e) => e.agent.id === id && (off(), act()))",
    "claimed": """const off = ctx.on('agent/pre-step', async ({ agent }, next) => {
        if (agent.id === id) { off(); await ctx.get('sessions').flush(agent.session); await act() }
        return next()
    })""",
    "taken by a tool": """const off = ctx.on('tools/execute', async ({ agent }, next) => {
        const result = await next()
        if (agent.id === id) { off(); await act() }
        return result
    })""",
}
KILL_DSH = "process.kill(process.pid, 'SIGKILL')"


def at(moment, puppet, act):
    """`act` is JavaScript, in which `host` is the pid of the plugin's child."""
    puppet.dsh.js(f"const act = () => {act}; {MOMENTS[moment]}", id=puppet.id, host=puppet.dsh.host().pid)


def has_no_more_mail(puppet):
    """If a repeat were queued, the wait would get it, or it would have had a turn before this one."""
    assert puppet.is_prompted().calls("bus_wait", timeoutMs=0) == "Nothing arrived in time."
    assert puppet.times_told(TEXT) == 1


@pytest.fixture
def pair(world):
    dsh = world.dsh(world.home().install(allow=EVERYONE), "acp")
    a, b = world.session(dsh, "a"), world.session(dsh, "b")
    b.is_prompted().says()
    return a.is_prompted(), b


def send(a, b, **options):
    """The sender's own result may be lost with the process."""
    a.begins("bus_send", target=b.id, text=TEXT, **options)


def test_the_host_dies_at_each_step(pair, world):
    a, _ = pair
    for moment in MOMENTS:
        b = world.session(a.dsh, "b")
        at(moment, b, "process.kill(host, 'SIGKILL')")
        if moment == "taken by a tool":
            b.is_prompted().begins("bus_wait")
        send(a, b)
        b.hears()
        a.hears()
        assert b.calls("bus_wait", timeoutMs=0) == "Nothing arrived in time.", moment
        b.says()
        has_no_more_mail(b)


def test_the_host_dies_with_a_steer_parked_and_an_ask_waiting(pair):
    a, b = pair
    b.is_prompted()
    a.sends(b, TEXT, mode="steer")
    a.begins("bus_ask", target=b.id, text="a question")
    eventually(lambda: "a question" in a.dsh.home.peerbus("log", "--home", a.dsh.home.bus))
    a.dsh.host().kill()
    assert "the bus host ended" in a.gets()
    a.says()
    eventually(lambda: b.calls("bus_roster") and b.times_told(TEXT))
    b.says()
    assert "> a question" in b.hears()
    b.says("the answer")
    assert "> the answer" in a.hears()
    has_no_more_mail(b)


@pytest.mark.parametrize("moment", ["claimed", "taken by a tool"])
def test_dsh_dies_before_its_log_has_the_message(pair, moment):
    a, b = pair
    at(moment, b, KILL_DSH)
    if moment == "taken by a tool":
        b.is_prompted().begins("bus_wait")
    send(a, b)
    a.dsh.process.wait()
    a.dsh.stop()
    a.dsh.start()
    assert TEXT in b.hears()
    b.says()
    has_no_more_mail(b)


def test_dsh_dies_before_its_log_has_the_answer_that_an_ask_took(pair):
    a, b = pair
    at("taken by a tool", a, KILL_DSH)
    a.begins("bus_ask", target=b.id, text="a question")
    b.hears()
    b.answers(TEXT)
    a.dsh.process.wait()
    a.dsh.stop()
    a.dsh.start()
    assert TEXT in a.hears()
    a.says()
    has_no_more_mail(a)


def test_both_die_when_only_dshs_log_knows_that_the_message_was_taken(pair, world):
    a, b = pair
    host = a.dsh.host()
    at("claimed", b, "process.kill(host, 'SIGSTOP')")
    send(a, b)
    assert TEXT in b.hears()
    a.dsh.process.kill()
    host.kill()
    a.dsh.process.wait()
    a.dsh.stop()
    world.session(a.dsh.start(), "c").is_prompted().sends(b, "the next one")
    assert "the next one" in b.hears()
    assert b.times_told(TEXT) == 1


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_dsh_ends_in_mid_turn_with_mail_in_both_queues(pair, kill):
    a, b = pair
    a.calls("bus_ask", target=b.id, text="a question", timeoutMs=0)
    b.hears()
    b.calls("bus_roster")
    a.sends(b, TEXT, mode="steer")
    a.sends(b, "the followup")
    a.says()
    eventually(lambda: b.dsh.js("return ctx.get('agents').get(id).inbox.nextStep.length", id=b.id))
    b.dsh.js("await ctx.get('sessions').flush(ctx.get('agents').get(id).session)", id=b.id)
    a.dsh.stop(kill=kill)
    a.dsh.start()
    assert "the turn was cut off, and is not run again" in a.hears()
    for text in (TEXT, "the followup"):
        assert text in b.hears()
        b.says()
    has_no_more_mail(b)
    assert b.times_told("a question") == 1
