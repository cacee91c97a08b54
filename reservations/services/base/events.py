"""Recording what happens to tasks and hosts, and keeping the audit log."""

import logging
from collections.abc import Sequence

from django.db import transaction

from reservations.messages import Message
from reservations.models import Event, Host, Task, User
from reservations.services.base import bulk_writes

logger = logging.getLogger(__name__)


def build(subject: Task | Host, kind: str, message: Message, actor: User | None = None) -> Event:
    """Return an unsaved event. A task's events are shown to its borrower, and a host's to its owners."""
    event = Event(kind=kind, message=message, actor=actor, actor_name=actor.username if actor else "")
    if isinstance(subject, Task):
        event.task_id = subject.pk
    else:
        event.host_id = subject.pk
    return event


def record(subject: Task | Host, kind: str, message: Message, actor: User | None = None) -> None:
    store([build(subject, kind, message, actor)])


def audit(actor: User | None, kind: str, message: Message) -> None:
    """Record an event that concerns no task and no host. With no actor, a command on the server's machine caused it."""
    actor_name = actor.username if actor else "(server)"
    store([Event(kind=kind, message=message, actor=actor, actor_name=actor_name)])


def store(events: Sequence[Event]) -> None:
    """Insert events, and write them to the server's log once the transaction commits."""
    bulk_writes.insert(events)
    if logger.isEnabledFor(logging.INFO):
        transaction.on_commit(lambda: _write_to_log(events))


def _write_to_log(events: Sequence[Event]) -> None:
    for event in events:
        facts = {"event": event.kind, "task": event.task_id, "host": event.host_id, "actor": event.actor_name}
        known_facts = {name: value for name, value in facts.items() if value}
        heading = " ".join(str(value) for value in known_facts.values())
        logger.info("%s: %r", heading, str(event.message), extra=known_facts)
