"""Delivering mail and webhook messages."""

from reservations.models import Delivery
from reservations.services.notices import outbox
from tests.reservations.cast import run_in_parallel

BO = "bo@example.org"


def test_an_outage_delays_messages_and_loses_none(world, lab, bo, mailbox, webhook):
    bo.ok("POST", "destinations/", {"url": f"{webhook.url}/gpus", "kinds": ["finished"]})
    mailbox.close()
    webhook.status = 503
    lab.run(bo.book())
    for _ in range(12):
        outbox.send_due()
        world.jump(900)
    assert Delivery.objects.count() == 4
    assert "does not answer" in bo.listed("destinations/", "problem")[0]

    mailbox.start()
    webhook.status = 200
    outbox.send_due()
    assert len(mailbox.messages) == 2
    assert [post["path"] for post in webhook.posts] == ["/gpus"] * 2
    assert "has finished" in webhook.posts[1]["title"]
    assert bo.listed("destinations/", "problem") == [""]
    assert not Delivery.objects.exists()


def test_an_address_that_is_refused_holds_up_no_other(db, mailbox):
    for address in ("nobody@example.org", BO):
        outbox.mail(address, "Hello", "")
    outbox.send_due()
    assert mailbox.subjects(BO) == ["Hello"]
    assert Delivery.objects.get().email == "nobody@example.org"


def test_parallel_workers_send_each_message_once(transactional_db, mailbox):
    for number in range(12):
        outbox.mail(BO, str(number), "")
    run_in_parallel([outbox.send_due] * 4)
    assert sorted(map(int, mailbox.subjects(BO))) == list(range(12))
