// The half of dsh.py that runs inside DSH. A connection brings one line, an order's name and argument, and gets one back.

import { createServer } from 'node:net'
import { createInterface } from 'node:readline'

export const name = 'bench'

async function timed(work) {
  const start = performance.now()
  const result = await work()
  return [(performance.now() - start) / 1000, result]
}

function orders(ctx) {
  const agent = (id) => ctx.get('agents').get(id)
  const { signal } = new AbortController()

  async function create(sessionId) {
    const agentOptions = ctx.get('agentDefaultModel').currentSelection()
    await ctx.get('agents').create({ sessionId, meta: { cwd: process.cwd() }, agentOptions })
    ctx.get('sessionTitle').rename(agent(sessionId).session, sessionId)
    await ctx.get('sessions').flush(agent(sessionId).session)
  }

  return {
    async store(count) {
      await create('sender')
      for (let number = 0; number < count; number++) {
        const log = await ctx.get('sessionPersistence').create({ ...agent('sender').session.header, id: `stored-${number}` })
        await log.flush()
        await log.close()
      }
    },

    // The target is held in mid-turn, so its mail stays queued and no model is called.
    async prepare() {
      await ctx.get('agents').resume({ resumeSessionId: 'sender' })
      await create('target')
      ctx.on('agent/pre-step', () => new Promise(() => {}))
      const content = [{ type: 'text', text: 'work' }]
      agent('target').followup({ id: 'work', role: 'user', content, source: { kind: 'user' } })
    },

    command: async (line) => (await ctx.get('commands').execute(agent('target'), line, [], signal)).result,

    // Through DSH's whole tool pipeline, as a model's call goes.
    send(text) {
      const call = { callId: crypto.randomUUID(), name: 'bus_send', arguments: { target: 'target', text } }
      return timed(() => ctx.get('tools').execute({ ...call, agent: agent('sender'), signal }))
    },

    list: () => timed(async () => (await ctx.get('sessionPersistence').list()).length),
  }
}

export function apply(ctx, { socket }) {
  const known = orders(ctx)
  const server = createServer((connection) =>
    createInterface({ input: connection }).once('line', async (line) => {
      const [order, argument] = JSON.parse(line)
      try {
        connection.end(JSON.stringify({ value: (await known[order](argument)) ?? null }))
      } catch (error) {
        connection.end(JSON.stringify({ error: error.stack }))
      }
    }),
  )
  ctx.get('appReady').onReady(() => server.listen(socket).unref())
}
