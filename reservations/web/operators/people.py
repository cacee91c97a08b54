"""The admins' pages of accounts, and the audit trail."""

from typing import Any

from django import forms
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.links import server_url
from reservations.models import User
from reservations.services.base import user_lookup
from reservations.services.hosts import host_records, registration
from reservations.services.people import accounts, closing, directory
from reservations.services.quotas import quota_rules
from reservations.web import confirmation, new_secrets
from reservations.web.forms import MAX_SEARCH_LENGTH, Form, showing_outcome
from reservations.web.operators.admin_only import for_admins
from reservations.web.paging import Page
from reservations.web.stale_forms import EditForm

_PAGE_SIZE = 50


class PersonForm(EditForm, Form):
    email = forms.EmailField(label="E-mail address", max_length=254, required=False)
    is_owner = forms.BooleanField(label="May lend hosts", required=False)
    is_superuser = forms.BooleanField(label="Is an admin, who manages everything", required=False)
    is_active = forms.BooleanField(
        label="The account is open",
        required=False,
        help_text="Closing it cancels their tasks and revokes their tokens. You are asked first.",
    )


@for_admins
def people(request: HttpRequest) -> HttpResponse:
    users = directory.search_users(access.users_with_teams(user_of(request)), _search_text(request))
    return render(request, "web/operators/people.html", {"page": Page(request, users, _PAGE_SIZE)})


@for_admins
@never_cache
def person(request: HttpRequest, pk: int) -> HttpResponse:
    """Show an account. A POST saves it, or makes a link with which its user can set a new password."""
    actor = user_of(request)
    user = get_object_or_404(access.users(actor), pk=pk)
    initial = {name: getattr(user, name) for name in ("email", "is_owner", "is_superuser", "is_active")}
    form = PersonForm(request.POST if "save" in request.POST else None, initial=initial)
    if form.is_valid():
        with form.showing_refusals():
            return _save_or_ask(request, user, {name: form.cleaned_data[name] for name in form.changed_data})
    if "password" in request.POST:
        with showing_outcome(request):
            link = server_url(request) + accounts.make_password_link(actor, user)
            return new_secrets.redirect_to_show(request, request.path, link)
    link = new_secrets.find_secret(request)
    context = {"person": user, "form": form, "link": link, "standings": quota_rules.standings(user)}
    return render(request, "web/operators/person.html", context)


def _save_or_ask(request: HttpRequest, user: User, changes: dict[str, Any]) -> HttpResponse:
    actor = user_of(request)
    if "email" in changes:
        accounts.check_that_address_is_free(user, changes["email"])
    if changes.get("is_active") is False and user != actor:
        if not _is_closing_confirmed(request, user):
            return _ask_before_closing(request, user)
        _hand_over_hosts(request, user)
    closing.update_account(actor, user, **changes)
    messages.success(request, _describe_saving(user))
    has_stepped_down = user == actor and not user.is_superuser
    return redirect("home" if has_stepped_down else "people")


def _describe_saving(user: User) -> str:
    if user.is_active:
        return f"The account of {user} is saved."
    host_names = ", ".join(host.name for host in closing.hosts_of(user))
    withdrawal = f" These hosts are withdrawn: {host_names}." if host_names else ""
    return f"The account of {user} is closed.{withdrawal}"


def _is_closing_confirmed(request: HttpRequest, user: User) -> bool:
    has_seen_all_hosts = all(f"owner_{host.pk}" in request.POST for host in closing.hosts_of(user))
    return confirmation.is_confirmed(request) and has_seen_all_hosts


def _ask_before_closing(request: HttpRequest, user: User) -> HttpResponse:
    return confirmation.ask(
        request,
        "web/operators/close_account.html",
        question=f"Close the account of {user}?",
        consequence="They are signed out, their tasks are cancelled, and their tokens and invitations are deleted.",
        action="Close the account",
        back=request.path,
        hosts=[(host, host_records.current_and_coming_reservations(host)) for host in closing.hosts_of(user)],
        lenders=directory.other_lenders(user),
    )


@transaction.atomic
def _hand_over_hosts(request: HttpRequest, user: User) -> None:
    """Hand over each host for which an owner was chosen. Closing the account withdraws the others."""
    for host in closing.hosts_of(user):
        if new_owner := user_lookup.find_user(request.POST[f"owner_{host.pk}"]):
            registration.update(user_of(request), host, owner=new_owner)


@for_admins
def audit(request: HttpRequest) -> HttpResponse:
    events = directory.search_by_actor(access.audit_events(user_of(request)), _search_text(request))
    return render(request, "web/operators/audit.html", {"page": Page(request, events, _PAGE_SIZE)})


def _search_text(request: HttpRequest) -> str:
    return request.GET.get("q", "").strip()[:MAX_SEARCH_LENGTH]
