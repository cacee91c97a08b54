"""Inviting people, from the page of all people or from a team's."""

from django import forms
from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.hosts import server_url
from reservations.models import Team
from reservations.services.people import directory, invitations
from reservations.web.forms import Form, posted


class InvitationForm(Form):
    email = forms.EmailField(label="E-mail address", max_length=254)
    team = forms.ModelChoiceField(Team.objects.none(), to_field_name="name", required=False, empty_label="None")
    may_lend = forms.BooleanField(label="They may lend hosts", required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(posted(request), initial={"team": request.GET.get("team")})
        user, field = user_of(request), self.fields["team"]
        assert isinstance(field, forms.ModelChoiceField)
        field.queryset = directory.sort_teams(access.managed_teams(user))
        if not user.is_superuser:
            field.empty_label = None
            del self.fields["may_lend"]


@login_required
@never_cache
def invite(request: HttpRequest) -> HttpResponse:
    form, made = InvitationForm(request), {}
    if form.is_valid():
        with form.showing_refusals():
            invitation, path = invitations.invite(user_of(request), **form.cleaned_data)
            made = {"made": invitation, "link": server_url(request) + path, "is_mailed": bool(settings.MAIL_SERVER)}
    pending = access.invitations(user_of(request))[:100]
    return render(request, "web/operators/invitations.html", {"form": form, "pending": pending, **made})


@login_required
@require_POST
def withdraw(request: HttpRequest, pk: str) -> HttpResponse:
    invitations.withdraw(user_of(request), get_object_or_404(access.invitations(user_of(request)), pk=pk))
    return redirect("invite")
