from reservations.models import Delivery
from reservations.services.notices import outbox
from tests.reservations.cast import at_once

BO, OLGA = "bo@example.org", "olga@example.org"


def test_an_outage_delays_messages_and_loses_none(world, lab, bo, mailbox, hook):
    bo.ok("POST", "destinations/", {"url": f"{hook.url}/gpus", "kinds": ["finished"]})
    mailbox.close()
    hook.status = 503
    lab.run(bo.book())
    for _ in range(12):
        outbox.send_due()
        world.jump(900)
    assert (Delivery.objects.count(), "does not answer" in bo.listed("destinations/", "problem")[0]) == (4, True)
    mailbox.start()
    hook.status = 200
    outbox.send_due()
    assert (len(mailbox.messages), [post["path"] for post in hook.posts]) == (2, ["/gpus"] * 2)
    assert ("has finished" in hook.posts[1]["title"], bo.listed("destinations/", "problem")) == (True, [""])
    assert not Delivery.objects.exists()


def test_an_address_that_is_refused_holds_up_no_other(db, mailbox):
    for address in ("nobody@example.org", BO):
        outbox.mail(address, "Hello", "")
    outbox.send_due()
    assert (mailbox.subjects(BO), Delivery.objects.get().email) == (["Hello"], "nobody@example.org")


def test_parallel_workers_send_each_message_once(transactional_db, mailbox):
    for number in range(12):
        outbox.mail(BO, str(number), "")
    at_once([outbox.send_due] * 4)
    assert sorted(map(int, mailbox.subjects(BO))) == list(range(12))
