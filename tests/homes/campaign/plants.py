"""Faults to put into the product, inside the hosts' processes, to prove that the ledger can fail."""

from peerbus.actors.domain.parcels import Mail, Report
from peerbus.actors.homes.lending import Lender
from peerbus.actors.store import grants, outbound, outbox
from tests.campaign.planting import Plants

PLANTS = Plants()
plant = PLANTS.plant


@plant("lost", outbox, "add", every=7)
def accept_without_a_parcel(real, db, home, parcel):
    return 0 if type(parcel) is Mail else real(db, home, parcel)


@plant("never answered", outbox, "add", every=7)
def keep_an_answer_at_home(real, db, home, parcel):
    return 0 if type(parcel) is Report and parcel.status else real(db, home, parcel)


@plant("doubled", outbox, "add", every=7)
def send_again_under_a_new_id(real, db, home, parcel):
    if type(parcel) is Mail:
        real(db, home, parcel._replace(id=parcel.id + 2))
    return real(db, home, parcel)


_HELD = {}  # by home, sender and target


@plant("reordered", outbox, "add")
def send_a_message_after_the_next(real, db, home, parcel):
    if type(parcel) is not Mail:
        return real(db, home, parcel)
    pair = home, parcel.sender, parcel.target
    if pair not in _HELD and parcel.kind == "message":
        _HELD[pair] = parcel
        return 0
    number = real(db, home, parcel)
    if pair in _HELD:
        real(db, home, _HELD.pop(pair))
    return number


@plant("wrong answer", outbox, "add", every=7)
def answer_with_other_text(real, db, home, parcel):
    return real(db, home, parcel._replace(text="other") if type(parcel) is Report else parcel)


@plant("wrong receipt", outbox, "add")
def read_expiry_by_the_wrong_clock(real, db, home, parcel):
    has_expiry = type(parcel) is Mail and parcel.expires_at
    return real(db, home, parcel._replace(expires_at=parcel.expires_at - 3600) if has_expiry else parcel)


@plant("no consent", grants, "covers")
def allow_everyone(real, *args):
    return True


@plant("no consent", Lender, "_has_consent")
def lend_for_any_sender(real, *args):
    return True


@plant("job doubled", outbound, "lend")
def lend_a_job_and_keep_it(real, db, job, loan, home):
    outbox.add(db, home, outbound._as_mail(db, job, loan + 2, False))
    real(db, job, loan, home)
