"""The pages of teams, for admins and for each team's own members."""

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from gputide.core.errors import shown
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.people import TeamSerializer
from reservations.models import Team, User
from reservations.services.base import user_lookup
from reservations.services.base.errors import Invalid
from reservations.services.people import directory, teams
from reservations.web import confirmation
from reservations.web.forms import Form, posted, showing_outcome


class TeamForm(Form):
    name = forms.CharField(max_length=64)


class MemberForm(Form):
    username = forms.CharField(max_length=254, help_text="Or their e-mail address.")
    is_owner = forms.BooleanField(label="As an owner, who chooses its members and manages its hosts", required=False)

    def clean_username(self) -> User:
        username = self.cleaned_data["username"]
        try:
            user = user_lookup.find_user(username)
        except Invalid as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if user is None:
            raise forms.ValidationError(f"There is no user {shown(username)}. Invite them instead.")
        return user


@login_required
def team_list(request: HttpRequest) -> HttpResponse:
    """List the teams. A POST adds one."""
    user = user_of(request)
    form = TeamForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            body = validated(TeamSerializer, form.cleaned_data, request)
            team = teams.add(user, **body)
            return redirect("team", team.pk)
    context = {"teams": directory.with_member_counts(access.joined_teams(user)), "form": form}
    return render(request, "web/operators/teams.html", context)


def _get_team_or_404(request: HttpRequest, pk: str) -> Team:
    return get_object_or_404(access.joined_teams(user_of(request)), pk=pk)


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    """Show a team. A POST adds a member, or changes their role."""
    user = user_of(request)
    team = _get_team_or_404(request, pk)
    form = MemberForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            member = form.cleaned_data["username"]
            teams.set_member(user, team, member, is_owner=form.cleaned_data["is_owner"])
            return redirect("team", pk)
    members = directory.memberships(team)
    context = {"team": team, "members": members, "form": form, "leads": access.leads(user, team)}
    return render(request, "web/operators/team.html", context)


@login_required
@require_POST
def remove_member(request: HttpRequest, pk: str, user_id: int) -> HttpResponse:
    team = _get_team_or_404(request, pk)
    member = get_object_or_404(directory.members(team), pk=user_id)
    if access.leads(user_of(request), team) and not confirmation.is_confirmed(request):
        return confirmation.ask(
            request,
            question=f"Take {member} out of the team {team}?",
            consequence="Their bookings leave the hosts that only this team may book.",
            action="Take them out",
            back=reverse("team", args=[pk]),
        )
    with showing_outcome(request, f"{member} is no longer in the team {team}."):
        teams.remove_member(user_of(request), team, member)
    if member == request.user:
        return redirect("teams")  # Someone who has left may no longer see the team's page.
    return redirect("team", pk)


@login_required
@require_POST
def delete(request: HttpRequest, pk: str) -> HttpResponse:
    team = _get_team_or_404(request, pk)
    if user_of(request).is_superuser and not confirmation.is_confirmed(request):
        return confirmation.ask(
            request,
            question=f"Delete the team {team}?",
            consequence="Its quota and its invitations are deleted with it, and hosts are no longer lent to it.",
            action="Delete the team",
            back=reverse("team", args=[pk]),
        )
    with showing_outcome(request, "The team is deleted."):
        teams.delete(user_of(request), team)
    return redirect("teams")
