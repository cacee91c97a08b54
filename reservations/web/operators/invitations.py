"""The page for inviting people, to the site or to a team."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import resolve, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.links import server_url
from reservations.models import Team
from reservations.services.people import directory, invitations
from reservations.web import confirmation, new_secrets
from reservations.web.forms import Form, posted

_SHOWN_INVITATIONS = 100


class InvitationForm(Form):
    email = forms.EmailField(label="E-mail address", max_length=254)
    team = forms.ModelChoiceField(Team.objects.none(), to_field_name="name", required=False, empty_label="None")
    may_lend = forms.BooleanField(label="They may lend hosts", required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(posted(request), initial={"team": request.GET.get("team")})
        user = user_of(request)
        team_field = self.fields["team"]
        assert isinstance(team_field, forms.ModelChoiceField)
        team_field.queryset = directory.sort_teams(access.managed_teams(user))
        if not user.is_superuser:
            team_field.empty_label = None
            del self.fields["may_lend"]


@login_required
@never_cache
def invite(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    form = InvitationForm(request)
    if form.is_valid():
        with form.showing_refusals():
            _, path = invitations.invite(user, **form.cleaned_data)
            return new_secrets.redirect_to_show(request, request.path, path)
    new_path = new_secrets.find_secret(request)
    context = {
        "form": form,
        "new_invitation": invitations.by_key(resolve(new_path).kwargs["key"]) if new_path else None,
        "link": server_url(request) + new_path,
        "is_mailed": bool(settings.MAIL_SERVER),
        "pending": access.invitations(user)[:_SHOWN_INVITATIONS],
    }
    return render(request, "web/operators/invitations.html", context)


@login_required
@require_POST
def withdraw(request: HttpRequest, pk: str) -> HttpResponse:
    user = user_of(request)
    invitation = get_object_or_404(access.invitations(user), pk=pk)
    if not confirmation.is_confirmed(request):
        return confirmation.ask(
            request,
            question=f"Withdraw the invitation of {invitation.email}?",
            consequence="Its link stops working.",
            action="Withdraw it",
            back=reverse("invite"),
        )
    invitations.withdraw(user, invitation)
    messages.success(request, "The invitation is withdrawn.")
    return redirect("invite")
