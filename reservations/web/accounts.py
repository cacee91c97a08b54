"""The pages for signing in, setting up the first admin, accepting an invitation, and confirming an address."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from allauth.account.forms import LoginForm
from django import forms
from django.contrib import messages
from django.contrib.auth import login, password_validation
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache

from reservations.api.authentication import user_of
from reservations.messages import AuditMessage
from reservations.models import Invitation, User
from reservations.services.base import events, user_lookup
from reservations.services.base.errors import Invalid
from reservations.services.people import accounts, invitations
from reservations.web import sign_on
from reservations.web.forms import Form, posted


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """Show no banner for signing in and out."""

    def login(self, request: HttpRequest, user: User) -> None:
        super().login(request, user)
        events.audit(user, "signed_in", AuditMessage.SIGNED_IN())


class SignInForm(LoginForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["login"].widget.attrs["placeholder"] = "or your e-mail address"

    def clean_login(self) -> str:
        typed = str(self.cleaned_data["login"])
        try:
            user = user_lookup.find_user(typed)
        except Invalid:
            raise forms.ValidationError("Several accounts have that address. Sign in with your username.") from None
        return user.username if user else typed


def setup_path() -> str:
    """Return the secret path of the page on which the first admin makes their account."""
    return reverse("setup", args=[accounts.setup_key()])


class NewAccountForm(Form):
    username = forms.CharField(max_length=150)
    password = forms.CharField(
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        validators=[password_validation.validate_password],
    )


def setup(request: HttpRequest, key: str) -> HttpResponse:
    if not constant_time_compare(key, accounts.setup_key()) or not accounts.needs_admin():
        raise Http404
    form = NewAccountForm(request.POST or None)
    if form.is_valid():
        with form.showing_refusals():
            admin = accounts.add_first_admin(form.cleaned_data["username"], form.cleaned_data["password"])
            login(request, admin)
            messages.success(request, "You are the admin. Next, add a host to lend.")
            return redirect("add_host")
    return render(request, "account/setup.html", {"form": form})


@never_cache
def accept_invitation(request: HttpRequest, key: str) -> HttpResponse:
    """Let a newcomer make an account. Someone who is signed in accepts with the account that they have."""
    invitation = invitations.by_key(key)
    if invitation is None:
        return render(request, "account/invitation.html", status=404)
    request.session[sign_on.INVITATION_SESSION_KEY] = invitation.pk
    form_class = Form if request.user.is_authenticated else NewAccountForm
    form = form_class(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            _accept(request, invitation, form)
            messages.success(request, f"You are in the team {invitation.team}." if invitation.team else "Welcome.")
            return redirect("home")
    return render(request, "account/invitation.html", {"invitation": invitation, "form": form})


def _accept(request: HttpRequest, invitation: Invitation, form: Form) -> None:
    if request.user.is_authenticated:
        invitations.accept(invitation, user_of(request))
    else:
        user = invitations.accept_as_new(invitation, form.cleaned_data["username"], form.cleaned_data["password"])
        login(request, user)


@login_required
def confirm_address(request: HttpRequest, key: str) -> HttpResponse:
    email = accounts.address_to_confirm(user_of(request), key)
    if email and request.method == "POST":
        accounts.set_address(user_of(request), email)
        messages.success(request, f"Your notices go to {email}.")
        return redirect("home")
    return render(request, "account/confirm_address.html", {"email": email}, status=200 if email else 404)
