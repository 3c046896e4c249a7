// The Python host as a child process: JSON lines over its stdio, and a new one whenever it dies.

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

// All that the child gets of the environment, which also holds the model's API key.
const PASSED_ON = /^(PATH|HOME|USER|LANG|LC_.*|TMPDIR|TEMP|TMP|XDG_RUNTIME_DIR|SYSTEMROOT|USERPROFILE)$/i
// Milliseconds between starts, doubling: at once after one crash, and at little cost when every start fails.
const PAUSES = [50, 30_000]
// Milliseconds that the child gets to close. DSH gives all its plugins 5 s.
const LAST_WORDS = 4000

export class Child {
  #process
  #calls = new Map()
  #serial = 0
  #stopped = false
  #timer
  #pause = PAUSES[0]

  // `listener` has onEnd(reason), and `requests`: a function for each op that Python may send.
  constructor(python, listener) {
    this.python = python
    this.listener = listener
  }

  start() {
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => PASSED_ON.test(name)))
    // -P keeps the workspace off the import path. Detached, it is spared a terminal's Ctrl-C, and ends with its input.
    const options = { env, stdio: ['pipe', 'pipe', 'inherit'], detached: true, windowsHide: true }
    const child = (this.#process = spawn(this.python, ['-P', '-m', 'peerbus.agents.dsh'], options))
    const started = Date.now()
    let failure
    child.on('error', (error) => (failure = error.message))
    child.stdin.on('error', () => {}) // 'close' follows
    createInterface({ input: child.stdout }).on('line', (line) => this.#receive(child, line))
    child.on('close', (code, signal) => {
      this.#process = undefined
      for (const call of this.#calls.values()) call.reject(new Error('the bus host ended during the call'))
      this.#calls.clear()
      if (this.#stopped) return
      if (Date.now() - started > PAUSES[1]) this.#pause = PAUSES[0]
      this.#timer = setTimeout(() => this.start(), this.#pause).unref()
      this.#pause = Math.min(this.#pause * 2, PAUSES[1])
      this.listener.onEnd(failure ?? `${this.python} ended with ${signal ?? `status ${code}`}`)
    })
  }

  async stop() {
    this.#stopped = true
    clearTimeout(this.#timer)
    const child = this.#process
    if (!child) return
    child.stdin.end()
    await Promise.race([once(child, 'close').catch(() => {}), sleep(LAST_WORDS, undefined, { ref: false })])
  }

  tell(message, child = this.#process) {
    if (child?.stdin.writable) child.stdin.write(`${JSON.stringify(message)}\n`)
  }

  // Python answers also after an abort: only it knows whether the call had taken something by then.
  async call(message, signal) {
    if (!this.#process) throw new Error('the bus host is not running')
    const call = ++this.#serial
    const answer = Promise.withResolvers()
    const cancel = () => this.tell({ op: 'cancel', of: call })
    this.#calls.set(call, answer)
    this.tell({ ...message, call })
    signal?.addEventListener('abort', cancel)
    try {
      return await answer.promise
    } finally {
      signal?.removeEventListener('abort', cancel)
      this.#calls.delete(call)
    }
  }

  async #receive(child, line) {
    let message
    try {
      message = JSON.parse(line)
    } catch {
      return // cut short by the child's death, or printed while Python started
    }
    if (message?.reply !== undefined) {
      const call = this.#calls.get(message.reply)
      return message.error === undefined ? call?.resolve(message.value) : call?.reject(new Error(message.error))
    }
    try {
      this.tell({ reply: message.call, value: await this.listener.requests[message.op](message) }, child)
    } catch (error) {
      this.tell({ reply: message?.call ?? 0, error: String(error?.message ?? error) }, child)
    }
  }
}
