"""Teams, for admins and for each team's own members."""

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
from reservations.web.forms import Form, posted, telling


class TeamForm(Form):
    name = forms.CharField(max_length=64)


class MemberForm(Form):
    username = forms.CharField(max_length=150)
    is_owner = forms.BooleanField(label="As an owner, who chooses its members and manages its hosts", required=False)

    def clean_username(self) -> User:
        if user := directory.find_user(name := self.cleaned_data["username"]):
            return user
        raise forms.ValidationError(f"There is no user {shown(name)}. Invite them instead.")


@login_required
def team_list(request: HttpRequest) -> HttpResponse:
    user, form = user_of(request), TeamForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            return redirect("team", teams.add(user, **validated(TeamSerializer, form.cleaned_data, request)).pk)
    rows = directory.with_member_counts(access.joined_teams(user))
    return render(request, "web/operators/teams.html", {"teams": rows, "form": form})


def _team(request: HttpRequest, pk: str) -> Team:
    return get_object_or_404(access.joined_teams(user_of(request)), pk=pk)


@login_required
def detail(request: HttpRequest, pk: str) -> HttpResponse:
    """A POST adds a member, or changes their role."""
    user, team, form = user_of(request), _team(request, pk), MemberForm(posted(request))
    if form.is_valid():
        with form.showing_refusals():
            teams.set_member(user, team, form.cleaned_data["username"], is_owner=form.cleaned_data["is_owner"])
            return redirect("team", pk)
    members = directory.memberships(team)
    context = {"team": team, "members": members, "form": form, "leads": access.leads(user, team)}
    return render(request, "web/operators/team.html", context)


@login_required
@require_POST
def remove_member(request: HttpRequest, pk: str, user_id: int) -> HttpResponse:
    team = _team(request, pk)
    member = get_object_or_404(directory.members(team), pk=user_id)
    with telling(request, f"{member} is no longer in the team {team}."):
        teams.remove_member(user_of(request), team, member)
    return redirect("teams") if member == request.user else redirect("team", pk)


@login_required
@require_POST
def delete(request: HttpRequest, pk: str) -> HttpResponse:
    with telling(request, "The team is deleted."):
        teams.delete(user_of(request), _team(request, pk))
    return redirect("teams")
