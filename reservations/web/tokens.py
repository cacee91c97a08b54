"""The pages for API tokens, and for allowing a terminal to log in."""

from datetime import timedelta

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.links import server_url
from reservations.services.people import directory, tokens
from reservations.web import confirmation, new_secrets
from reservations.web.forms import Form


class TokenForm(Form):
    name = forms.CharField(max_length=100, help_text="Where you will use it, such as “nightly script”.")
    days = forms.IntegerField(
        label="Days until it expires",
        required=False,
        min_value=1,
        max_value=3650,
        help_text="Leave it empty for never.",
    )


@login_required
@never_cache
def token_list(request: HttpRequest) -> HttpResponse:
    """List the tokens. A POST makes a new one, and shows its secret."""
    user = user_of(request)
    form = TokenForm(request.POST or None)
    if form.is_valid():
        days = form.cleaned_data["days"]
        expires_at = timezone.now() + timedelta(days=days) if days else None
        _, secret = tokens.make(user, form.cleaned_data["name"], expires_at)
        return new_secrets.redirect_to_show(request, request.path, secret)
    secret = new_secrets.find_secret(request)
    context = {"form": form, "token": secret, "tokens": access.tokens(user), "url": server_url(request)}
    return render(request, "web/tokens.html", context)


@login_required
@require_POST
def revoke(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    token = get_object_or_404(access.tokens(user), pk=pk)
    if not confirmation.is_confirmed(request):
        return confirmation.ask(
            request,
            question=f"Revoke the token {token}?",
            consequence="Whatever uses it stops working at once.",
            action="Revoke it",
            back=reverse("tokens"),
        )
    tokens.revoke(user, token)
    messages.success(request, "The token no longer works.")
    return redirect("tokens")


@login_required
@never_cache
def terminal_login(request: HttpRequest, pk: str) -> HttpResponse:
    login = directory.find_unanswered_login(pk)
    if login and request.method == "POST":
        allowed = "allow" in request.POST
        tokens.answer_login(user_of(request), login, allowed=allowed)
        messages.success(request, "You can go back to your terminal." if allowed else "The terminal was not let in.")
        return redirect("home")
    return render(request, "account/terminal_login.html", {"login": login}, status=200 if login else 404)
