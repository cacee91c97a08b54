from collections.abc import Mapping

from reservations.models import Event, Host, Task, User


def record(subject: Task | Host, kind: str, message: str, actor: User | None = None) -> None:
    """An event of a task is shown to its borrower, and one of a host to its owners."""
    about = {"task": subject} if isinstance(subject, Task) else {"host": subject}
    Event.objects.create(kind=kind, message=message, actor=actor, actor_name=actor.username if actor else "", **about)


def audit(actor: User | None, kind: str, message: str) -> None:
    """For what concerns no task and no host. With no actor, it was a command on the server's machine."""
    Event.objects.create(kind=kind, message=message, actor=actor, actor_name=actor.username if actor else "(server)")


def listed(changes: Mapping[str, object]) -> str:
    """Fields and their new values, for a message."""

    def spelled(value: object) -> str:
        if isinstance(value, dict):
            return f"({listed(value)})"
        if isinstance(value, list):
            return f"({', '.join(map(str, value))})"
        return {"True": "yes", "False": "no", "None": "none"}.get(repr(value), str(value))

    return ", ".join(f"{name} = {spelled(value)}" for name, value in changes.items()) or "nothing"
