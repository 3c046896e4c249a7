"""Moving from dsh-peer-bus. A stand-in has that package's name, rows and storage file, and one clashing tool."""

import json

BUNDLE_PATCH = "- insert: [{id: peer-bus, name: dsh-peer-bus, config: {allow: []}}]\n"
PLUGIN = """
export const inject = ['tools']
export function apply(ctx) {
  const output = { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] }
  const parameters = { type: 'object', properties: {} }
  ctx.tools.register({ name: 'bus_send', description: '', parameters, output, execute: async () => 'the old plugin' })
}
"""
GRANT = """
const schema = { parse: (value) => value, safeParse: (value) => ({ success: value !== null, data: value }) }
const spec = { name: 'peer_bus_allowlist', version: 1, tables: {}, global: { schema, initial: { grants: [] } } }
await (await ctx.get('storageDomain').open(spec)).global.set({ grants: [{ from: sender, to: target }] })
"""


def add_old_plugin(profile):
    package = profile / "node_modules" / "dsh-peer-bus"
    package.mkdir(parents=True)
    manifest = {"name": "dsh-peer-bus", "version": "1.0.0", "type": "module", "main": "index.js"}
    (package / "package.json").write_text(json.dumps({**manifest, "dsh": {"bundle": {"patch": "./cordis.patch.yml"}}}))
    (package / "cordis.patch.yml").write_text(BUNDLE_PATCH)
    (package / "index.js").write_text(PLUGIN)
    bundles = ["@deepseek-ai/dsh-base", "@deepseek-ai/dsh-acp-app", "dsh-peer-bus"]
    manifest = {"dependencies": {"dsh-peer-bus": "1.0.0"}, "dsh": {"profile": {"bundles": bundles}}}
    (profile / "package.json").write_text(json.dumps(manifest))
    (profile / "cordis.patch.yml").write_text("- id: peer-bus\n  config:\n    maxMessageBytes: 10\n")


def test_install_takes_over_from_the_old_plugin_and_uninstall_brings_it_back(world):
    home = world.home()
    add_old_plugin(home.path / "profiles" / "acp")
    dsh = world.dsh(home, "acp")
    b = world.session(dsh, "b")
    dsh.js(GRANT, sender="a-003", target=b.id)
    dsh.stop()

    assert "Grants taken over from dsh-peer-bus: 1." in home.peerbus("install", "dsh")
    a = world.session(dsh.start(), "a").is_prompted()
    assert "rejected (message-too-large)" in a.calls("bus_send", target=b.id, text="eleven long")
    a.sends(b, "short")
    assert "> short" in b.hears()
    dsh.stop()

    home.peerbus("uninstall", "dsh")
    assert world.session(dsh.start(), "c").is_prompted().calls("bus_send") == "the old plugin"
