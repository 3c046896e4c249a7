// Lets a test run JavaScript inside its own DSH: one JSON line each way, on a socket in the test's private folder.

import { rmSync } from 'node:fs'
import { registerHooks } from 'node:module'
import { createServer } from 'node:net'
import { createInterface } from 'node:readline'

export const name = 'test-control'

const AsyncFunction = (async () => {}).constructor
const PICKER = '@deepseek-ai/dsh-host-directory-picker'
const BESIDE_PICKER = `file:///snapshot/node/node_modules/@deepseek-ai/dsh/node_modules/${PICKER}-browse/lib/index.js`

export async function apply(ctx, { socket, web }) {
  if (web) {
    // The PyPI runtime's workspace controller cannot find this package by itself, and the page needs the controller.
    const resolve = (name, from, next) => next(name, name === PICKER ? { ...from, parentURL: BESIDE_PICKER } : from)
    registerHooks({ resolve })
    await ctx.get('loader').create({ name: '@deepseek-ai/dsh-api-workspace-controller' })
  }
  const kept = {}
  const server = createServer((connection) => {
    connection.on('error', () => {})
    createInterface({ input: connection }).on('line', async (line) => {
      const { code, given } = JSON.parse(line)
      const run = async () =>
        new AsyncFunction('ctx', 'kept', ...Object.keys(given), code)(ctx, kept, ...Object.values(given))
      const answer = await run().then((value) => ({ value }), (error) => ({ error: error.stack ?? String(error) }))
      connection.end(`${JSON.stringify(answer)}\n`)
    })
  })
  ctx.effect(() => () => void server.close())
  ctx.get('appReady').onReady(() => {
    rmSync(socket, { force: true })
    server.listen(socket).unref()
  })
}
