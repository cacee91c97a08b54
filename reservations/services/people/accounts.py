"""Users, their addresses and their passwords."""

from typing import Any

from django.conf import settings
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.core import signing
from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.urls import reverse
from django.utils.crypto import salted_hmac
from django.utils.http import urlsafe_base64_encode

from reservations.messages import AuditMessage
from reservations.models import Event, User
from reservations.services.base import events, permissions, user_lookup
from reservations.services.base.change_words import describe_changes
from reservations.services.base.errors import Conflict, Invalid
from reservations.services.notices import outbox

_ADDRESS_SALT = "gputide.address"


class _PasswordLinkTokens(PasswordResetTokenGenerator):
    """Django's tokens, which also stop working when the account is closed."""

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        """This is the method that Django means a subclass to extend."""
        return super()._make_hash_value(user, timestamp) + str(user.access_version or "")


password_link_tokens = _PasswordLinkTokens()


@transaction.atomic
def add_user(
    name: str,
    *,
    owner: bool = False,
    admin: bool = False,
    password: str | None = None,
    email: str = "",
    actor: User | None = None,
) -> User:
    name_taken = Conflict("name_taken", f"There is already a user named {name}.", field="username")
    if user_lookup.is_name_taken(name):
        raise name_taken
    user = User(username=name, email=email, is_owner=owner or admin, is_staff=admin, is_superuser=admin)
    user.set_password(password)
    try:
        user.full_clean()
        user.save()
    except ValidationError as error:
        first_field = next(iter(error.error_dict))
        raise Invalid(first_field, " ".join(error.messages)) from None
    except IntegrityError:
        raise name_taken from None
    if admin:
        message = AuditMessage.ADMIN_ADDED(user=name)
    elif owner:
        message = AuditMessage.OWNER_ADDED(user=name)
    else:
        message = AuditMessage.USER_ADDED(user=name)
    events.audit(actor, "user_added", message)
    return user


def needs_admin() -> bool:
    return not User.objects.filter(is_superuser=True, is_active=True).exists()


def setup_key() -> str:
    """Return the secret of the link that makes the first admin. It changes each time that the link is used."""
    use_count = Event.objects.filter(kind="set_up").count()
    return salted_hmac("gputide.setup", f"after {use_count} uses", algorithm="sha256").hexdigest()[:40]


@transaction.atomic
def add_first_admin(name: str, password: str) -> User:
    if not needs_admin():
        raise Conflict("already_set_up", "This server already has an admin.")
    admin = add_user(name, admin=True, password=password)
    events.audit(admin, "set_up", AuditMessage.SETUP_LINK_USED())
    return admin


def check_that_another_admin_remains(user: User, *, field: str) -> None:
    """Refuse to close or demote the last admin. The lock keeps two admins from removing each other at once."""
    admins = User.objects.filter(is_superuser=True, is_active=True).select_for_update(no_key=True).order_by("pk")
    if list(admins) == [user]:
        raise Invalid(field, f"{user} is the only admin. Make someone else an admin first.")


def check_that_address_is_free(user: User, email: str) -> None:
    if other := user_lookup.with_address(email).exclude(pk=user.pk).first():
        raise Invalid("email", f"The account of {other} has that address.")


def check_that_address_is_no_leavers(email: str) -> None:
    """Refuse a new account to someone whose old one has been closed."""
    if user_lookup.with_address(email).filter(is_active=False).exists():
        raise Conflict("account_closed", "The account with your address is closed. Only an admin can open it again.")


@transaction.atomic
def update(actor: User, user: User, **changes: Any) -> User:
    permissions.require_admin(actor, "change an account")
    if user == actor and changes.get("is_active") is False:
        raise Invalid("is_active", "You cannot close your own account.")
    if changes.get("is_active") is False:
        check_that_another_admin_remains(user, field="is_active")
    if changes.get("is_superuser") is False:
        check_that_another_admin_remains(user, field="is_admin")
    if changes.get("is_active", user.is_active) != user.is_active:
        user.access_version += 1
    user.is_staff = changes.get("is_superuser", user.is_staff)
    for name, value in changes.items():
        setattr(user, name, value)
    user.save(update_fields=[*changes, "access_version", "is_staff"])
    message = AuditMessage.USER_CHANGED(user=user.username, changes=describe_changes(changes))
    events.audit(actor, "user_changed", message)
    return user


def mute(user: User, kinds: list[str]) -> None:
    """Set the kinds of notice that are not mailed to the user."""
    user.muted_notices = sorted(set(kinds))
    user.save(update_fields=["muted_notices"])


def set_right_size(user: User, is_automatic: bool) -> None:
    user.right_size = is_automatic
    user.save(update_fields=["right_size"])


def password_path(user: User) -> str:
    """Return the path of a link with which the user can set their password once."""
    uid = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("set_password", args=[uid, password_link_tokens.make_token(user)])


def make_password_link(actor: User, user: User) -> str:
    permissions.require_admin(actor, "make a password link")
    if not user.is_active:
        raise Conflict("account_closed", "The account is closed. Open it first.")
    events.audit(actor, "password_link", AuditMessage.PASSWORD_LINK_MADE(user=user.username))
    return password_path(user)


def mail_password_link(email: str) -> None:
    """Mail a password link to each active user with this address.

    A user who has only single sign-on gets none, because a password would outlast their account at the provider.
    """
    for user in user_lookup.with_address(email).filter(is_active=True):
        if user.has_usable_password() or not user.socialaccount_set.exists():  # type: ignore[attr-defined]
            outbox.mail(
                user.email,
                "Set your gputide password",
                f"Someone has asked for a new password for {user}. If that was not you, there is nothing to do.\n\n"
                f"This link works once, within 3 days:\n{settings.PUBLIC_URL}{password_path(user)}",
            )


def ask_to_confirm(user: User, email: str) -> None:
    """Mail a link that confirms a new address. Without that step, anyone could have notices sent to anyone."""
    if not settings.MAIL_SERVER:
        raise Conflict("no_mail", "This server sends no e-mail.", field="email")
    key = signing.dumps([user.pk, user.email, email], salt=_ADDRESS_SALT)
    link = settings.PUBLIC_URL + reverse("confirm_address", args=[key])
    outbox.mail(email, "Confirm your address", f"To get the notices of {user} here, open this within 3 days:\n{link}")


def address_to_confirm(user: User, key: str) -> str | None:
    """Return the address that a link confirms, or None if the link is someone else's, has expired or has been used."""
    try:
        user_id, old_email, new_email = signing.loads(key, salt=_ADDRESS_SALT, max_age=settings.PASSWORD_RESET_TIMEOUT)
    except signing.BadSignature:
        return None
    if user_id != user.pk or old_email != user.email:
        return None
    return str(new_email)


@transaction.atomic
def set_address(user: User, email: str) -> None:
    if email != user.email:
        user.email = email
        user.save(update_fields=["email"])
        events.audit(user, "address_changed", AuditMessage.ADDRESS_CHANGED(email=email or "none"))
