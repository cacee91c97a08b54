"""The admins' pages of accounts, and the audit trail."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.links import server_url
from reservations.services.people import accounts, closing, directory
from reservations.services.quotas import quota_rules
from reservations.web.forms import MAX_SEARCH_LENGTH, Form
from reservations.web.operators.admin_only import for_admins
from reservations.web.paging import Page

_PAGE_SIZE = 50


class PersonForm(Form):
    email = forms.EmailField(label="E-mail address", max_length=254, required=False)
    is_owner = forms.BooleanField(label="May lend hosts", required=False)
    is_active = forms.BooleanField(
        label="The account is open",
        required=False,
        help_text="Closing it cancels their tasks and revokes their tokens.",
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
    initial = {name: getattr(user, name) for name in PersonForm.base_fields}
    form = PersonForm(request.POST if "save" in request.POST else None, initial=initial)
    if form.is_valid():
        with form.showing_refusals():
            changes = {name: form.cleaned_data[name] for name in form.changed_data}
            changed_user = accounts.update(actor, user, **changes)
            closing.remove_access_and_tasks(actor, changed_user)
            messages.success(request, f"The account of {user} is saved.")
            return redirect("people")
    password_link = ""
    if "password" in request.POST:
        password_link = server_url(request) + accounts.make_password_link(actor, user)
    context = {"person": user, "form": form, "link": password_link, "standings": quota_rules.standings(user)}
    return render(request, "web/operators/person.html", context)


@for_admins
def audit(request: HttpRequest) -> HttpResponse:
    events = access.audit_events(user_of(request), actor_name=_search_text(request))
    return render(request, "web/operators/audit.html", {"page": Page(request, events, _PAGE_SIZE)})


def _search_text(request: HttpRequest) -> str:
    return request.GET.get("q", "").strip()[:MAX_SEARCH_LENGTH]
