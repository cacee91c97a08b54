"""Searching and listing users and teams. Where a function takes a queryset, callers pass one from `access`."""

from django.db.models import Count, Q, QuerySet

from reservations.models import Event, Membership, Team, TerminalLogin, User
from reservations.services.base import text_search
from reservations.services.people import tokens


def is_among(user: User, users: QuerySet[User]) -> bool:
    return users.filter(pk=user.pk).exists()


def search_users(users: QuerySet[User], text: str) -> QuerySet[User]:
    """Return the users whose name or address contains `text`, by name."""
    matches = text_search.containing("username", text) | text_search.containing("email", text)
    return users.filter(matches).order_by("username")


def search_by_actor(events: QuerySet[Event], username: str) -> QuerySet[Event]:
    return events.filter(text_search.equal_to("actor_name", username)) if username else events


def other_lenders(user: User) -> QuerySet[User]:
    """Return those to whom the user's hosts could be handed over, by name."""
    lenders = User.objects.filter(Q(is_owner=True) | Q(is_superuser=True), is_active=True)
    return lenders.exclude(pk=user.pk).order_by("username")


def team_names(user: User) -> list[str]:
    return list(user.teams.values_list("name", flat=True))


def sort_teams(teams: QuerySet[Team]) -> QuerySet[Team]:
    return teams.order_by("name")


def with_member_counts(teams: QuerySet[Team]) -> QuerySet[Team]:
    """Sort teams by name, and give each a `member_count`."""
    return sort_teams(teams.annotate(member_count=Count("memberships")))


def reload_team(team: Team) -> Team:
    """Read a team again, so that it has none of the members that were loaded with it before a change."""
    return Team.objects.get(pk=team.pk)


def members(team: Team) -> QuerySet[User]:
    return team.members.all()


def memberships(team: Team) -> QuerySet[Membership]:
    """Return a team's memberships with their users: first its owners, then the others, each by name."""
    return team.memberships.select_related("user").order_by("-is_owner", "user__username")


def find_unanswered_login(login_id: str) -> TerminalLogin | None:
    """Find a terminal that still waits for someone to let it in."""
    return tokens.logins().filter(pk=login_id, user=None).first()
