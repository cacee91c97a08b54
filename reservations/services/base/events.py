import logging
from collections.abc import Mapping, Sequence

from django.db import transaction

from reservations.messages import Message
from reservations.models import Event, Host, Task, User
from reservations.services.base import bulk_writes

logger = logging.getLogger(__name__)


def build(subject: Task | Host, kind: str, message: Message, actor: User | None = None) -> Event:
    """An event of a task is shown to its borrower, and one of a host to its owners."""
    about = {"task_id" if isinstance(subject, Task) else "host_id": subject.pk}
    return Event(kind=kind, message=message, actor=actor, actor_name=actor.username if actor else "", **about)


def record(subject: Task | Host, kind: str, message: Message, actor: User | None = None) -> None:
    store([build(subject, kind, message, actor)])


def audit(actor: User | None, kind: str, message: Message) -> None:
    """For what concerns no task and no host. With no actor, it was a command on the server's machine."""
    store([Event(kind=kind, message=message, actor=actor, actor_name=actor.username if actor else "(server)")])


def store(events: Sequence[Event]) -> None:
    def log() -> None:
        for event in events:
            facts = {"event": event.kind, "task": event.task_id, "host": event.host_id, "actor": event.actor_name}
            facts = {name: value for name, value in facts.items() if value}
            logger.info("%s: %r", " ".join(map(str, facts.values())), str(event.message), extra=facts)

    bulk_writes.insert(events)
    if logger.isEnabledFor(logging.INFO):
        transaction.on_commit(log)


def listed(changes: Mapping[str, object]) -> str:
    """Fields and their new values, for a message."""

    def spelled(value: object) -> str:
        if isinstance(value, dict):
            return f"({listed(value)})"
        if isinstance(value, list):
            return f"({', '.join(map(str, value))})"
        return {"True": "yes", "False": "no", "None": "none"}.get(repr(value), str(value))

    return ", ".join(f"{name} = {spelled(value)}" for name, value in changes.items()) or "nothing"
