"""The allowlist: rules from the config file and keywords, and runtime grants. Default deny."""

from __future__ import annotations

from typing import ClassVar

from peerbus.actors import lookups
from peerbus.actors import messages as m
from peerbus.actors.base import BusActor, Handlers, log
from peerbus.actors.census import Census
from peerbus.actors.directory import ambiguous
from peerbus.actors.domain import addresses, checks, rules
from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.mail import Peer
from peerbus.actors.domain.records import Grant, Revoked
from peerbus.actors.domain.rulebook import Policy, Rulebook
from peerbus.actors.store import answers, grants, inbox, sessions, waits

_MAX_CACHED = 10_000  # pairs; a megabyte or two


class Allowlist(BusActor):
    def on_start(self) -> None:
        self._granted: set[tuple[int, int, int, int]] = set()  # both keys and versions
        self._problem: str | None = None
        self._open_rulebook()

    def _open_rulebook(self) -> None:
        """Only the file's rules follow its edits; its other settings stay as the host found them."""
        bus = self.bus
        self._book = Rulebook({**bus.file_settings, "allow": bus.config.config.settings["allow"]}, bus.keywords)

    def _rules(self) -> Rulebook:
        try:
            if self.bus.config.refresh():
                self._problem = None
                self._open_rulebook()
        except BusError as error:
            if error.message != self._problem:
                log.error("%s; the last good rules stay in force", error.message)
            self._problem = error.message
        return self._book

    def _has_grant(self, sender: Peer, target: Peer) -> bool:
        pair = (sender.key, sender.version, target.key, target.version)
        if pair not in self._granted:
            if not (grants.exists(self.db, sender.key, target.key) or self._share_workspace(sender, target)):
                return False
            if len(self._granted) >= _MAX_CACHED:
                self._granted.clear()
            self._granted.add(pair)
        return True

    def _share_workspace(self, sender: Peer, target: Peer) -> bool:
        return (
            sender.cwd == target.cwd
            and not sender.subagent
            and grants.in_granted_workspace(self.db, target, sender.app)
        )

    def _check(self, routed: m.Routed) -> None:
        post, sender, target = routed[:3]
        book = self._rules()
        limits = book.limits(routed.policy)
        if post.size > limits.max_message_bytes:
            raise checks.too_large("message", post.size, limits.max_message_bytes)
        if sender is not None:
            if sender.key == target.key:
                raise BusError("self-send", "that address is your own session; choose another from the roster")
            if not (book.allows(routed.policy, sender, target) or self._has_grant(sender, target)):
                raise BusError(
                    "denied",
                    f"{sender.id} may not write to {target.id}; the user can grant it with `peerbus allow "
                    f"{sender.id} {target.id}`, host.allow(), or an [[allow]] rule in the config",
                )
        if target.archived:
            raise BusError("target-archived", f"{target.id} is archived; the user must unarchive it first")
        self.forward(self.bus.rate_limiter, m.Permitted(post, routed, limits))

    def _lend_rules(self, message: m.NeedsRules) -> None:
        self.forward(self.bus.router, m.WithRules(message.request, self._rules()))

    def _recheck(self, message: m.Recheck) -> None:
        book = self._rules()
        with self.db as db:
            target = sessions.by_key(db, message.target.key)
            if target is None or target.owner != self.bus.name:
                return
            verdicts: dict[int, bool] = {}
            kept, denied = [], []
            for number, key, id in inbox.unchecked_senders(db, target.key):
                if key not in verdicts:
                    sender = sessions.by_key(db, key) or Peer(key, id, None, None, None, False, False, -1, None)
                    verdicts[key] = book.allows(None, sender, target) or self._has_grant(sender, target)
                if verdicts[key]:
                    kept.append(number)
                else:
                    denied.append(number)
            inbox.mark_checked(db, kept)
            answers.discard(db, denied, f"denied by the host that runs {target.id}")
            waits.rouse(db, target.key)
            sessions.call_on(db, target)

    def _party(self, address: str) -> Peer:
        peer = lookups.exact(self.db, address)
        if peer is not None:
            return peer
        longer = sessions.starting_with(self.db, address)
        found = [peer for peer in longer if addresses.abbreviates(address, peer.id)]
        if len(found) > 1:
            raise ambiguous(address, [peer.id for peer in found])
        if not found:
            raise lookups.unknown(address, addresses.near(address, (peer.id for peer in longer)))
        return found[0]

    def _policy(self, sender_app: str | None, target: Peer) -> Policy:
        return Census(self.bus).policy(target.app, target.agent, target.owner, sender_app)

    def _set_grant(self, message: m.SetGrant) -> Grant | Revoked:
        sender, target = self._party(message.sender), lookups.ours(self.bus, self._party(message.target))
        if sender.key == target.key:
            raise BusError("self-send", f"both sides name {sender.id}; a grant is between two sessions")
        with self.db as db:
            if message.granted:
                grants.add(db, sender.key, target.key)
                return Grant(sender.id, target.id, "grant")
            removed = grants.remove(db, sender.key, target.key)
        if self._rules().allows(self._policy(sender.app, target), sender, target):
            return Revoked(removed, True, "a rule in the config still allows this pair; remove it there")
        if self._share_workspace(sender, target):
            return Revoked(removed, True, "the grant for their workspace still allows this pair")
        return Revoked(removed, False)

    def _set_workspace_grant(self, message: m.SetWorkspaceGrant) -> Grant | Revoked:
        with self.db as db:
            if message.granted:
                grants.add_workspace(db, message.cwd, self.bus.app)
                return Grant("*", "*", "grant", message.cwd)
            removed = grants.remove_workspace(db, message.cwd, self.bus.app)
        if grants.opens(grants.workspace_apps(self.db, message.cwd), self.bus.app):
            return Revoked(removed, True, "the operator's grant still allows it; use `peerbus revoke --workspace`")
        in_force = self._rules().limits(None).allow
        if any(isinstance(rule, rules.SameWorkspace) and rule.cwd in (None, message.cwd) for rule in in_force):
            return Revoked(removed, True, "a rule in the config still allows this workspace; remove it there")
        return Revoked(removed, False)

    def _list_grants(self, message: m.ListGrants) -> list[Grant]:
        target = self._party(message.target)
        found = [Grant(sender, target.id, "grant") for sender in grants.senders(self.db, target.key)]
        if grants.in_granted_workspace(self.db, target, self.bus.app):
            found.append(Grant("*", target.id, "grant", target.cwd))
        for rule in self._rules().limits(self._policy(self.bus.app, target)).allow:
            if isinstance(rule, rules.Allow):
                if rules.matches(rule.target, target.id):
                    found.append(Grant(rule.sender, target.id, "config"))
            elif rule.admits(target):
                found.append(Grant("*", target.id, "config", target.cwd))
        return list(dict.fromkeys(found))

    handlers: ClassVar[Handlers] = {
        m.Routed: _check,
        m.NeedsRules: _lend_rules,
        m.Recheck: _recheck,
        m.SetGrant: _set_grant,
        m.SetWorkspaceGrant: _set_workspace_grant,
        m.ListGrants: _list_grants,
    }
