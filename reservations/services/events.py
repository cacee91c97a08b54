from reservations.models import Event, Host, Task, User


def record(subject: Task | Host, kind: str, message: str, actor: User | None = None) -> None:
    """An event of a task is shown to its borrower, and one of a host to its owner."""
    about = {"task": subject} if isinstance(subject, Task) else {"host": subject}
    Event.objects.create(kind=kind, message=message, actor=actor, **about)
