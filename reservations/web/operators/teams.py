"""The pages of teams, for admins and for each team's own members."""

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from gputide.core.errors import shown
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.people import TeamSerializer
from reservations.models import Team, User
from reservations.services.people import directory, teams
from reservations.web.forms import Form, posted, showing_outcome


class TeamForm(Form):
    name = forms.CharField(max_length=64)


class MemberForm(Form):
    username = forms.CharField(max_length=150)
    is_owner = forms.BooleanField(label="As an owner, who chooses its members and manages its hosts", required=False)

    def clean_username(self) -> User:
        username = self.cleaned_data["username"]
        if user := directory.find_user(username):
            return user
        raise forms.ValidationError(f"There is no user {shown(username)}. Invite them instead.")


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
    with showing_outcome(request, f"{member} is no longer in the team {team}."):
        teams.remove_member(user_of(request), team, member)
    if member == request.user:
        return redirect("teams")  # Someone who has left may no longer see the team's page.
    return redirect("team", pk)


@login_required
@require_POST
def delete(request: HttpRequest, pk: str) -> HttpResponse:
    with showing_outcome(request, "The team is deleted."):
        teams.delete(user_of(request), _get_team_or_404(request, pk))
    return redirect("teams")
