"""The test plays the model: each request of a session waits until the test answers it."""

import collections
import queue

from tests.clients.dsh.rig import PATIENCE
from tests.clients.model import Call, Fail, text_of

_PROMPT = """
const content = [{ type: 'text', text }]
ctx.get('agents').get(id).followup({ id: crypto.randomUUID(), role: 'user', content, source: { kind: 'user' } })
"""


class Stage:
    """A script for `Model`."""

    def __init__(self):
        self.requests = collections.defaultdict(queue.SimpleQueue)
        self._replies = []
        self._over = False

    def __call__(self, request):
        reply = queue.SimpleQueue()
        self._replies.append(reply)
        self.requests[request.headers["x-deepseek-harness-session-id"]].put((request, reply))
        return Fail() if self._over else reply.get()

    def close(self):
        self._over = True
        for reply in self._replies:
            reply.put(Fail())


class Puppet:
    """One session. `request` is the one that the test has yet to answer."""

    def __init__(self, stage, dsh, id):
        self.id, self.dsh = id, dsh
        self._requests = stage.requests[id]

    def hears(self):
        """Wait for the session's next request, and return its new text."""
        try:
            self.request, self._reply = self._requests.get(timeout=PATIENCE)
        except queue.Empty:
            raise AssertionError(f"{self.id} called no model; DSH printed:\n{self.dsh.log.read_text()}") from None
        return self.request.text

    def is_prompted(self, text="go on"):
        """By its user. That this is the next request shows that no other turn came first."""
        self.dsh.js(_PROMPT, id=self.id, text=text)
        heard = self.hears()
        assert heard.startswith(text), heard
        return self

    def answers(self, reply):
        self._reply.put(reply)

    def says(self, reply="done"):
        """End the turn, and wait until DSH has."""
        ended = "return ctx.get('agents').get(id).session.snapshotEvents().filter((e) => e.type === 'turn/end').length"
        before = self.dsh.js(ended, id=self.id)
        self.answers(reply)
        while self.dsh.js(ended, id=self.id) == before:
            pass

    def begins(self, tool, **arguments):
        self.answers(Call(tool, arguments))

    def gets(self):
        self.hears()
        (result,) = self.request.results
        return result.text

    def calls(self, tool, **arguments):
        self.begins(tool, **arguments)
        return self.gets()

    def sends(self, target, text, **arguments):
        """Returns the message's id."""
        result = self.calls("bus_send", target=target.id, text=text, **arguments)
        assert result.startswith("Stored message"), result
        return result.split()[2]

    def sees_status(self, message_id, wanted):
        """A receipt follows the other session's log, which reaches the disk a moment after its model request."""
        for _ in range(50):
            if wanted in (found := self.calls("bus_status", messageId=message_id)):
                return
        raise AssertionError(found)

    def times_told(self, text):
        """In the whole history that the model has now."""
        blocks = [block for message in self.request.messages for block in message["content"]]
        return sum(text_of([block] if "text" in block else block.get("content")).count(text) for block in blocks)
