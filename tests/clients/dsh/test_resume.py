"""Stored sessions: on the roster from the start, and resumed as they were."""

import pytest

from tests.clients.dsh.rig import eventually

EVERYONE = [{"from": "*", "to": "*"}]
ROUTE = {"provider": "deepseek-official", "model": "deepseek-v4-pro", "reasoningEffort": "low"}


def preset(id):
    persona = {"id": "persona", "name": "@deepseek-ai/dsh-persona", "config": {"prefix": f"You are {id}."}}
    return {"id": f"preset-{id}", "name": "@deepseek-ai/dsh-agent-preset", "config": {"id": id, "plugins": [persona]}}


REGISTRY = {"id": "presets", "name": "@deepseek-ai/dsh-agent-preset-registry", "config": {"default": "standard"}}
PRESETS = [{"insert": [REGISTRY, preset("standard"), preset("minimal")]}]


def composition(request):
    return {key: value for key, value in request.body.items() if key != "messages"}


@pytest.mark.parametrize(("profile", "patches"), [("web", []), ("acp", PRESETS)], ids=["controller", "no controller"])
def test_a_cold_resume_keeps_model_prompt_and_tools(world, profile, patches):
    home = world.home().install(allow=EVERYONE)
    dsh = world.dsh(home, profile, patches=patches)
    b = world.session(dsh, "b", title="Stored one", preset="minimal", route=ROUTE).is_prompted()
    before = composition(b.request)
    b.says()
    dsh.js(
        "await ctx.get('agentDefaultModel').saveSelection({ provider: 'deepseek-official', model: 'deepseek-flash' })"
    )
    dsh.stop()
    home.bus.rename(home.user / "old bus")  # so the roster can come only from DSH's own store

    a = world.session(dsh.start(), "a", preset="standard").is_prompted()
    assert f'{b.id} (stored) "Stored one" in "{home.project}"' in a.calls("bus_roster")
    assert "(resumed)" in a.calls("bus_send", target="stored one", text="wake up")
    assert "> wake up" in b.hears()
    assert composition(b.request) == before
    assert {key for key, value in composition(a.request).items() if value != before[key]} >= {"model", "system"}
    assert (before["model"], before["output_config"]) == (ROUTE["model"], {"effort": "low"})


def test_a_resumed_session_is_unloaded_when_idle_and_one_that_cannot_load_says_why(world):
    dsh = world.dsh(world.home().install(allow=EVERYONE, resumedIdleMs=200), "acp")
    a, b, lost = (world.session(dsh, name) for name in ("a", "b", "lost"))
    b.is_prompted().says()
    for each in (b, lost):
        dsh.js("await kept[id].dispose()", id=each.id)
    (folder,) = dsh.home.path.glob(f"sessions/*/{lost.id}")
    folder.rename(dsh.home.user / "moved away")
    a.is_prompted()
    for text in ("first", "second"):
        eventually(lambda: f"{b.id} (stored)" in a.calls("bus_roster"))
        assert not dsh.is_live(b.id)
        a.begins("bus_ask", target=b.id, text=text)
        assert f"> {text}" in b.hears()
        b.says(f"{text} answer")
        assert a.gets().endswith(f"> {text} answer")
    assert "rejected (resume-failed)" in a.calls("bus_send", target=lost.id, text="hello")


def test_a_note_loads_no_stored_session_and_rides_with_its_next_turn(world):
    dsh = world.dsh(world.home().install(allow=EVERYONE), "acp")
    a, b = world.session(dsh, "a"), world.session(dsh, "b")
    b.is_prompted().says()
    dsh.js("await kept[id].dispose()", id=b.id)
    a.is_prompted()
    eventually(lambda: f"{b.id} (stored)" in a.calls("bus_roster"))
    assert "(stored)" in a.calls("bus_send", target=b.id, text="the note", mode="note")
    assert f"{b.id} (stored)" in a.calls("bus_roster")
    assert not dsh.is_live(b.id)
    a.sends(b, "the followup")
    heard = b.hears()
    assert "> the note" in heard and "> the followup" in heard


def test_a_profile_without_presets_leaves_a_presets_session_to_one_that_has_them(world):
    home = world.home().install(allow=EVERYONE)
    web = world.dsh(home, "web")
    b = world.session(web, "b")
    web.stop()
    a = world.session(world.dsh(home, "acp"), "a").is_prompted()
    assert "Nothing is running" in a.calls("bus_send", target=b.id, text="for later")
    web.start()
    assert "> for later" in b.hears()
