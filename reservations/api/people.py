"""The routes of accounts, teams and invitations."""

from typing import Any

from allauth.core import ratelimit
from django.conf import settings
from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers, views, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.errors import shown
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import Strict, TeamField, kinds_field, name_field, optional, validated
from reservations.api.idempotency import idempotent
from reservations.api.links import server_url
from reservations.api.pagination import EventPagination
from reservations.models import Invitation, Team, User
from reservations.services.base import user_lookup
from reservations.services.base.errors import Invalid, Throttled
from reservations.services.people import accounts, closing, directory, invitations, teams


def get_user_or_404(users: QuerySet[User], name_or_address: str) -> User:
    user = user_lookup.find_user(name_or_address)
    if user is None or not directory.is_among(user, users):
        raise Http404
    return user


class UserSerializer(serializers.ModelSerializer):
    may_lend = serializers.BooleanField()
    is_admin = serializers.BooleanField(source="is_superuser")
    teams = serializers.ListField(source="teams.all", child=serializers.CharField())
    muted_notices = kinds_field(help_text="The kinds of notices that are not sent by e-mail.")

    class Meta:
        model = User
        fields = ("username", "email", "may_lend", "is_admin", "is_active", "teams", "muted_notices", "right_size")


class MeBodySerializer(Strict):
    email = serializers.EmailField(
        max_length=254, allow_blank=True, help_text="It takes effect once you follow the link that is mailed to it."
    )
    muted_notices = kinds_field()
    right_size = serializers.BooleanField(help_text="Right-size your tasks, unless one says otherwise.")


def change_address(request: HttpRequest, email: str) -> bool:
    """Change the user's e-mail address, and return whether a link was mailed that must be followed first."""
    user = user_of(request)
    if email in ("", user.email):
        accounts.set_address(user, email)
        return False
    if not ratelimit.consume(request, action="manage_email", user=user):
        raise Throttled("throttled", "You have asked for too many links. Try again in an hour.", field="email")
    accounts.ask_to_confirm(user, email)
    return True


class MeView(views.APIView):
    @extend_schema(responses=UserSerializer)
    def get(self, request: Request) -> Response:
        """Show the account that this token belongs to."""
        return Response(UserSerializer(user_of(request)).data)

    @extend_schema(request=MeBodySerializer, responses=UserSerializer)
    def patch(self, request: Request) -> Response:
        """Change your account's settings."""
        user = user_of(request)
        body = validated(MeBodySerializer, request.data, request, partial=True)
        change_address(request, body.get("email", user.email))
        if "muted_notices" in body:
            accounts.mute(user, body["muted_notices"])
        if "right_size" in body:
            accounts.set_right_size(user, body["right_size"])
        return Response(UserSerializer(user).data)


class UserBodySerializer(Strict):
    email = serializers.EmailField(max_length=254, allow_blank=True)
    may_lend = serializers.BooleanField(source="is_owner")
    is_admin = serializers.BooleanField(source="is_superuser")
    is_active = serializers.BooleanField(
        help_text="False signs the user out, revokes their tokens, cancels their tasks and withdraws their hosts."
    )


class UserViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Accounts. An admin sees them all, and anyone else sees their own."""

    queryset = User.objects.none()
    serializer_class = UserSerializer
    pagination_class = EventPagination
    lookup_field = "username"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[User]:
        return access.users_with_teams(user_of(self.request))

    @extend_schema(request=UserBodySerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        """Change an account. Only an admin may."""
        actor = user_of(request)
        user = get_user_or_404(self.get_queryset(), username) if actor.is_superuser else self.get_object()
        changes = validated(UserBodySerializer, request.data, request, partial=True)
        closing.update_account(actor, user, **changes)
        return Response(self.get_serializer(user).data)


class MemberSerializer(Strict):
    username = serializers.CharField(source="user.username", read_only=True)
    is_owner = serializers.BooleanField(
        required=False, help_text="An owner chooses the team's members, and manages its hosts."
    )


class TeamSerializer(Strict):
    name = name_field()
    members = serializers.SerializerMethodField(help_text="Null unless you are a member or an admin.")

    @extend_schema_field(MemberSerializer(many=True, allow_null=True))
    def get_members(self, team: Team) -> Any:
        user = user_of(self.context["request"])
        memberships = team.memberships.all()
        is_member = any(membership.user_id == user.pk for membership in memberships)
        if is_member or user.is_superuser:
            return MemberSerializer(memberships, many=True).data
        return None


class TeamViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Your teams. Whoever lends hosts sees the names of all teams."""

    queryset = Team.objects.none()
    serializer_class = TeamSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[Team]:
        return access.teams_with_members(user_of(self.request))

    @idempotent
    def create(self, request: Request) -> Response:
        """Add a team. Only an admin may."""
        body = validated(TeamSerializer, request.data, request)
        team = teams.add(user_of(request), **body)
        return Response(self.get_serializer(team).data, status=201)

    def destroy(self, request: Request, name: str) -> Response:
        """Delete a team. Only an admin may. The reply is 409 once the team has had tasks."""
        teams.delete(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(request=MemberSerializer)
    @action(detail=True, methods=["put"], url_path=r"members/(?P<username>[^/]+)")
    def member(self, request: Request, name: str, username: str) -> Response:
        """Add a member, or change their role. Only the team's owners may."""
        team = self._get_managed_team()
        body = validated(MemberSerializer, request.data, request)
        user = user_lookup.find_user(username)
        if user is None:
            raise Invalid("username", f"There is no user {shown(username)}. Invite them instead.")
        teams.set_member(user_of(request), team, user, **body)
        return Response(self.get_serializer(directory.reload_team(team)).data)

    @extend_schema(responses={204: None})
    @member.mapping.delete
    def remove_member(self, request: Request, name: str, username: str) -> Response:
        """Remove a member. Only the team's owners may."""
        team = self._get_managed_team()
        member = get_user_or_404(directory.members(team), username)
        teams.remove_member(user_of(request), team, member)
        return Response(status=204)

    def _get_managed_team(self) -> Team:
        team: Team = self.get_object()
        teams.authorise(user_of(self.request), team)
        return team


class InvitationSerializer(Strict):
    id = serializers.CharField(read_only=True)
    inviter = serializers.CharField(read_only=True)
    email = serializers.EmailField(max_length=254)
    team = TeamField(**optional())
    may_lend = serializers.BooleanField(default=False)
    expires_at = serializers.DateTimeField(read_only=True)


class NewInvitationSerializer(InvitationSerializer):
    url = serializers.CharField(help_text="Shown once.")
    is_mailed = serializers.BooleanField(help_text="Whether the server sends the link by e-mail.")


class InvitationViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """The invitations to your teams that nobody has accepted yet. An admin sees all invitations."""

    queryset = Invitation.objects.none()
    serializer_class = InvitationSerializer

    def get_queryset(self) -> QuerySet[Invitation]:
        return access.invitations(user_of(self.request))

    @extend_schema(responses={201: NewInvitationSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Invite someone. Admins may invite anyone, and a team's owners may invite to their team."""
        body = validated(InvitationSerializer, request.data, request)
        invitation, path = invitations.invite(user_of(request), **body)
        link_fields = {"url": server_url(request) + path, "is_mailed": bool(settings.MAIL_SERVER)}
        return Response(self.get_serializer(invitation).data | link_fields, status=201)

    def destroy(self, request: Request, pk: str) -> Response:
        invitations.withdraw(user_of(request), self.get_object())
        return Response(status=204)
