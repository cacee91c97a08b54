"""Signing in, the first admin, passwords and API tokens."""

from typing import Any

from allauth.account.adapter import DefaultAccountAdapter
from django import forms
from django.contrib import messages
from django.contrib.auth import login, password_validation
from django.contrib.auth.decorators import login_required
from django.contrib.auth.tokens import default_token_generator
from django.contrib.auth.views import PasswordResetConfirmView
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.utils.crypto import constant_time_compare, salted_hmac
from django.utils.http import urlsafe_base64_encode
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from reservations.api.authentication import user_of
from reservations.api.hosts import server_url
from reservations.models import User
from reservations.services import accounts
from reservations.web.forms import Form


class AccountAdapter(DefaultAccountAdapter):
    def is_open_for_signup(self, request: HttpRequest) -> bool:
        return False

    def add_message(self, *args: Any, **kwargs: Any) -> None:
        """Signing in and out needs no banner."""


def _setup_key() -> str:
    return salted_hmac("gputide.setup", "first admin", algorithm="sha256").hexdigest()[:40]


def setup_path() -> str:
    return reverse("setup", args=[_setup_key()])


def password_path(user: User) -> str:
    uid = urlsafe_base64_encode(str(user.pk).encode())
    return reverse("set_password", args=[uid, default_token_generator.make_token(user)])


class SetupForm(Form):
    username = forms.CharField(max_length=150)
    password = forms.CharField(
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        validators=[password_validation.validate_password],
    )


def setup(request: HttpRequest, key: str) -> HttpResponse:
    if not constant_time_compare(key, _setup_key()) or not accounts.needs_admin():
        raise Http404
    form = SetupForm(request.POST or None)
    if form.is_valid():
        with form.showing_refusals():
            login(request, accounts.add_first_admin(form.cleaned_data["username"], form.cleaned_data["password"]))
            messages.success(request, "You are the admin. Next, add a host to lend.")
            return redirect("hosts")
    return render(request, "account/setup.html", {"form": form})


class SetPasswordView(PasswordResetConfirmView):
    template_name = "account/set_password.html"
    post_reset_login = True
    success_url = reverse_lazy("tasks")


class TokenForm(Form):
    name = forms.CharField(max_length=100, help_text="Where you will use it, such as “laptop”.")


@login_required
@never_cache
def tokens(request: HttpRequest) -> HttpResponse:
    user, form, token = user_of(request), TokenForm(request.POST or None), None
    if form.is_valid():
        token, form = accounts.make_token(user, form.cleaned_data["name"]), TokenForm()
    context = {"form": form, "token": token, "tokens": user.tokens.order_by("-created_at"), "url": server_url(request)}
    return render(request, "web/tokens.html", context)


@login_required
@require_POST
def revoke_token(request: HttpRequest, pk: str) -> HttpResponse:
    accounts.revoke_token(user_of(request), pk)
    messages.success(request, "The token no longer works.")
    return redirect("tokens")
