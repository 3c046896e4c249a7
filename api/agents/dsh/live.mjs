// One live DSH agent: puts mail into its inbox, and reports what its turns do.
//
// DSH's log is the truth about what a session has taken. Mail is reported as taken once it is in the log on disk,
// and a new host reads the log's last turns before it hands anything over.

import { randomUUID } from 'node:crypto'
import { archived as archivedIn } from './stored.mjs'

// A host hears of everything before each delivery, so at most two turns can hold mail that it has not confirmed.
// The third is the one that is running.
const REMEMBERED_TURNS = 3

const mailIn = (message) => message.source?.peerbusIds ?? []
const textOf = (message) => message.content.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('')

function mailOf({ type, data }) {
  return type === 'user/message' ? mailIn(data) : (type === 'tool/result' && data.meta?.peerbusIds) || []
}

// Applies one event of the log to the record of the newest turn, and returns that record.
function fold(turn, event) {
  if (event.type === 'turn/start') return { turn: event.data.turn, ids: [] }
  turn?.ids.push(...mailOf(event))
  if (turn && event.type === 'assistant/message') turn.text = textOf(event.data.message)
  if (turn && event.type === 'turn/end') turn.reason = event.data.reason ?? { kind: 'error' }
  return turn
}

export class Live {
  #turn
  #claimed = new Set() // out of the inbox, and not yet in the log
  #dropped = new Set() // removed from the inbox by someone else
  #reports = Promise.resolve()
  #attachment // stands for the host that is listening, if any
  #recalling = false

  constructor(ctx, agent, tell) {
    this.ctx = ctx
    this.agent = agent
    this.tell = tell
    this.#recall() // DSH keeps its inbox through a crash, but the bus has taken that mail back
  }

  // Resolves when everything that has happened so far has been reported.
  get reported() {
    return this.#reports
  }

  // The log's last turns with mail, and the running one. Reports from here on follow on from it.
  async attach() {
    this.detach()
    this.#attachment = {}
    const turns = []
    this.#turn = undefined
    for (const event of this.agent.session.snapshotEvents()) {
      this.#turn = fold(this.#turn, event)
      if (event.type === 'turn/start') turns.push(this.#turn)
    }
    if (this.#turn) this.#turn.ids.push(...this.#claimed)
    const wanted = structuredClone(turns.filter((turn) => turn.ids.length || !turn.reason).slice(-REMEMBERED_TURNS))
    await this.ctx.sessions.flush(this.agent.session)
    return wanted
  }

  detach() {
    this.#attachment = undefined
    this.#dropped.clear()
    this.#recall()
  }

  deliver({ mode, text, source }) {
    const message = { id: randomUUID(), role: 'user', content: [{ type: 'text', text }], source }
    mode === 'steer' ? this.agent.steer(message) : this.agent.followup(message)
    return this.#reports
  }

  // Takes our waiting mail out of DSH's inbox, and reports it as returned.
  recall() {
    const ids = this.#recall()
    if (ids.length) this.#report({ event: 'returned', ids })
    return this.#reports
  }

  // Mail in the result of a call that leaves no event of its own in the log.
  took(ids) {
    if (ids.length && this.#turn) this.#report({ event: 'took', turn: this.#turn.turn, ids })
  }

  cancel(turn) {
    if (turn === this.#turn?.turn) this.agent.cancel({ kind: 'user' }, { keepInbox: true })
    return this.recall()
  }

  onClaimed(message) {
    for (const id of mailIn(message)) this.#claimed.add(id)
  }

  onDiscarded(message) {
    const ids = mailIn(message)
    if (this.#recalling || !ids.length) return
    if (this.agent.status === 'idle') return this.#report({ event: 'returned', ids })
    for (const id of ids) this.#dropped.add(id)
  }

  // After a cancel or an error DSH leaves its inbox alone until the user writes again.
  onIdle() {
    this.#settleDropped()
    this.recall()
  }

  onEvent(event) {
    const turn = (this.#turn = fold(this.#turn, event))
    const ids = mailOf(event)
    if (!turn) return
    if (event.type === 'turn/start') {
      this.#report({ event: 'began', turn: turn.turn })
    } else if (ids.length) {
      for (const id of ids) this.#claimed.delete(id)
      this.#report({ event: 'took', turn: turn.turn, ids }, { flush: true })
    } else if (event.type === 'step/start') {
      this.#settleDropped()
    } else if (event.type === 'turn/end') {
      // Unloading empties the inbox too, and that is not the user's doing.
      if (turn.reason.reason?.kind === 'disposed') this.#dropped.clear()
      this.#settleDropped()
      const archived = archivedIn(this.ctx)?.includes(this.agent.id)
      this.#report({ event: 'ended', ...turn, unlogged: [...this.#claimed], archived }, { flush: true })
      this.#claimed.clear()
    }
  }

  onDisposed() {
    this.#report({ event: 'gone' })
  }

  #waiting() {
    const { nextStep, nextTurn } = this.agent.inbox
    return [...nextStep, ...nextTurn].filter((message) => mailIn(message).length)
  }

  #recall() {
    const waiting = this.#waiting()
    this.#recalling = true
    try {
      for (const message of waiting) this.agent.inbox.remove(message.id)
    } finally {
      this.#recalling = false
    }
    return waiting.flatMap(mailIn)
  }

  // An edit or a move in the queue also shows as a discard, so what is still there does not count.
  #settleDropped() {
    if (!this.#dropped.size) return
    const kept = new Set([...this.#claimed, ...(this.#turn?.ids ?? []), ...this.#waiting().flatMap(mailIn)])
    const ids = [...this.#dropped].filter((id) => !kept.has(id))
    this.#dropped.clear()
    if (ids.length) this.#report({ event: 'dropped', ids })
  }

  #report(event, { flush = false } = {}) {
    const attachment = this.#attachment
    if (!attachment && event.event !== 'gone') return
    // DSH fails the turn by itself if its log cannot be written.
    const flushed = flush && Promise.resolve().then(() => this.ctx.sessions.flush(this.agent.session)).catch(() => {})
    this.#reports = this.#reports.then(async () => {
      await flushed
      const wanted = attachment === this.#attachment || event.event === 'gone'
      if (wanted) this.tell({ op: 'event', id: this.agent.id, ...event })
    })
  }
}
