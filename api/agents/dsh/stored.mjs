// DSH's sessions as the roster needs them, and the cold resume of a stored one.

const isSubagent = (header) => header.origin === 'subagent' || header.delegationDepth > 0
const newest = (events, type) => events.findLast((event) => event.type === type)?.data

function describe(ctx, header, title) {
  return {
    id: header.id,
    title,
    cwd: header.cwd,
    subagent: isSubagent(header),
    preset: header.agentPreset !== undefined,
    archived: archived(ctx)?.includes(header.id),
  }
}

export const archived = (ctx) => ctx.get('workspaceRegistry')?.archivedSessionIds

export const describeLive = (ctx, { session }) =>
  describe(ctx, session.header, ctx.get('sessionTitle')?.get(session)?.title)

// A title is undefined where DSH has not cached it, and null where there is none.
export async function list(ctx) {
  const cache = ctx.get('sessionProjectionCache')
  const stored = (await ctx.get('sessionPersistence')?.list()) ?? []
  return stored
    .filter(({ header }) => !ctx.agents.get(header.id))
    .map(({ header }) => describe(ctx, header, cache?.cachedSnapshot(header)?.values.title))
}

// Reads whole logs, so it is only for what `list` could not say.
export async function titles(ctx, ids) {
  const results = (await ctx.get('sessionQuery')?.readTitleSnapshots(ids)) ?? []
  return results.flatMap(({ value }) => (value?.title ? [describe(ctx, value.session, value.title.title)] : []))
}

// Returns the handle that unloads the session, unless DSH's controller has taken it over.
export async function resume(ctx, id) {
  const controller = ctx.get('sessionController')
  if (controller) {
    const { error } = await controller.resolveAgent(id)
    if (error) throw error
    return undefined
  }
  const log = await ctx.get('sessionPersistence').open(id, 'read')
  const { events } = await log.read(0).finally(() => log.close())
  if (isSubagent(log.header)) throw new Error('only its parent can resume a subagent')

  // Without these options the turn calls no model, and without the preset it has the wrong prompt and tools.
  const request = newest(events, 'request/header')?.header
  const route = request?.config ?? newest(events, 'request/context') ?? ctx.get('agentDefaultModel')?.currentSelection()
  if (!route) throw new Error('its log names no model')
  const agentOptions = { provider: route.provider, model: route.model }
  for (const option of ['reasoningEffort', 'maxTokens']) {
    if (route[option] !== undefined && !request?.adapterDefaults?.[option]) agentOptions[option] = route[option]
  }
  const presets = ctx.get('agentPresets')
  const preset = newest(events, 'agent-preset/selected')?.agentPreset ?? log.header.agentPreset
  if (preset && !presets) throw new Error(`it uses the preset ${preset}, and this profile has no presets`)
  const setup = async (agentCtx) => void (preset && (await presets.mount(agentCtx, preset)))
  return ctx.agents.resume({ resumeSessionId: id, agentOptions, setup })
}
