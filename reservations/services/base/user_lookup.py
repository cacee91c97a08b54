"""Finding a user by what someone has typed: a username in any letter case, or an e-mail address."""

from django.db.models import QuerySet

from gputide.core.errors import shown
from reservations.models import User
from reservations.services.base import text_search
from reservations.services.base.errors import Invalid

_MAX_LENGTH = 254


def find_user(name_or_address: str, *, field: str = "username") -> User | None:
    """A username comes before an address, and an open account before a closed one. `field` is named in a refusal."""
    text = name_or_address.strip()
    if not text or len(text) > _MAX_LENGTH:
        return None
    for candidates in (
        User.objects.filter(username=text),
        with_username(text),
        with_address(text).filter(is_active=True),
        with_address(text),
    ):
        users = list(candidates[:2])
        if len(users) > 1:
            raise Invalid(field, f"Several accounts have {shown(text)}. Give the username instead.")
        if users:
            return users[0]
    return None


def is_name_taken(name: str) -> bool:
    """Someone's address is taken too. An account of that name would get what is meant for them."""
    return with_username(name).exists() or with_address(name).exists()


def with_username(username: str) -> QuerySet[User]:
    return User.objects.filter(text_search.equal_to("username", username))


def with_address(email: str) -> QuerySet[User]:
    return User.objects.exclude(email="").filter(text_search.equal_to("email", email))
