"""Actors on one run queue, and Erlang/OTP-style supervisors for them and for other workers."""

from peerbus.supervision import lazy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from peerbus.supervision.actor import LoopActor
    from peerbus.supervision.child import Child, ChildInfo, ChildRef, Supervisor
    from peerbus.supervision.errors import ActorCrashed, ActorStopped, GaveUp, Killed, ProcessFailed
    from peerbus.supervision.mailbox import ActorRef
    from peerbus.supervision.reply import Reply
    from peerbus.supervision.supervisor import SupervisorRef, open_supervisor
else:
    __getattr__ = lazy.exports(
        __name__,
        {
            "actor": "LoopActor",
            "child": "Child ChildInfo ChildRef Supervisor",
            "errors": "ActorCrashed ActorStopped GaveUp Killed ProcessFailed",
            "mailbox": "ActorRef",
            "reply": "Reply",
            "supervisor": "SupervisorRef open_supervisor",
        },
    )

__all__ = [
    "ActorCrashed",
    "ActorRef",
    "ActorStopped",
    "Child",
    "ChildInfo",
    "ChildRef",
    "GaveUp",
    "Killed",
    "LoopActor",
    "ProcessFailed",
    "Reply",
    "Supervisor",
    "SupervisorRef",
    "open_supervisor",
]
