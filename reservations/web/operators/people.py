"""Accounts, and who has done what."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.hosts import server_url
from reservations.services.people import accounts, closing, directory
from reservations.services.quotas import quota_rules
from reservations.web.forms import Form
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
    words = request.GET.get("q", "").strip()[:200]
    found = directory.search_users(access.users_with_teams(user_of(request)), words)
    page = Page(request, found, _PAGE_SIZE)
    return render(request, "web/operators/people.html", {"page": page})


@for_admins
@never_cache
def person(request: HttpRequest, pk: int) -> HttpResponse:
    actor, user, link = user_of(request), get_object_or_404(access.users(user_of(request)), pk=pk), ""
    initial = {name: getattr(user, name) for name in PersonForm.base_fields}
    form = PersonForm(request.POST if "save" in request.POST else None, initial=initial)
    if form.is_valid():
        with form.showing_refusals():
            changes = {name: form.cleaned_data[name] for name in form.changed_data}
            closing.clear(actor, accounts.update(actor, user, **changes))
            messages.success(request, f"The account of {user} is saved.")
            return redirect("people")
    if "password" in request.POST:
        link = server_url(request) + accounts.make_password_link(actor, user)
    context = {"person": user, "form": form, "link": link, "standings": quota_rules.standings(user)}
    return render(request, "web/operators/person.html", context)


@for_admins
def audit(request: HttpRequest) -> HttpResponse:
    deeds = access.audit_events(user_of(request), request.GET.get("q", "").strip()[:200])
    return render(request, "web/operators/audit.html", {"page": Page(request, deeds, _PAGE_SIZE)})
