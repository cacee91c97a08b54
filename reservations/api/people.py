"""Accounts, teams and invitations."""

from typing import Any

from allauth.core import ratelimit
from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, serializers, views, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gputide.core.errors import shown
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import Strict, TeamField, kinds_field, name_field, optional, validated
from reservations.api.hosts import server_url
from reservations.api.idempotency import idempotent
from reservations.api.pagination import EventPagination
from reservations.models import Invitation, Team, User
from reservations.services.base.errors import Invalid, Throttled
from reservations.services.people import accounts, closing, directory, invitations, teams


class UserSerializer(serializers.ModelSerializer):
    may_lend = serializers.BooleanField()
    is_admin = serializers.BooleanField(source="is_superuser")
    teams = serializers.ListField(source="teams.all", child=serializers.CharField())
    muted_notices = kinds_field(help_text="The kinds that are not sent by e-mail.")

    class Meta:
        model = User
        fields = ("username", "email", "may_lend", "is_admin", "is_active", "teams", "muted_notices", "right_size")


class MeBodySerializer(Strict):
    email = serializers.EmailField(max_length=254, allow_blank=True, help_text="It counts once you follow its link.")
    muted_notices = kinds_field()
    right_size = serializers.BooleanField(help_text="Right-size your tasks, unless one says otherwise.")


def change_address(request: HttpRequest, email: str) -> bool:
    """Return whether a link has been mailed, which has to be followed first."""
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
        """Whose token this is."""
        return Response(UserSerializer(user_of(request)).data)

    @extend_schema(request=MeBodySerializer, responses=UserSerializer)
    def patch(self, request: Request) -> Response:
        """Change your account's settings."""
        user, body = user_of(request), validated(MeBodySerializer, request.data, request, partial=True)
        change_address(request, body.get("email", user.email))
        if "muted_notices" in body:
            accounts.mute(user, body["muted_notices"])
        if "right_size" in body:
            accounts.set_right_size(user, body["right_size"])
        return Response(UserSerializer(user).data)


class UserBodySerializer(Strict):
    email = serializers.EmailField(max_length=254, allow_blank=True)
    may_lend = serializers.BooleanField(source="is_owner")
    is_active = serializers.BooleanField(help_text="False ends their sign-in, tokens and tasks.")


class UserViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """For admins: every account."""

    queryset = User.objects.none()
    serializer_class = UserSerializer
    pagination_class = EventPagination
    lookup_field, lookup_value_regex = "username", "[^/]+"

    def get_queryset(self) -> QuerySet[User]:
        return access.users_with_teams(user_of(self.request))

    @extend_schema(request=UserBodySerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        user, body = self.get_object(), validated(UserBodySerializer, request.data, request, partial=True)
        closing.clear(user_of(request), accounts.update(user_of(request), user, **body))
        return Response(self.get_serializer(user).data)


class MemberSerializer(Strict):
    username = serializers.CharField(source="user.username", read_only=True)
    is_owner = serializers.BooleanField(required=False, help_text="Chooses its members, and manages its hosts.")


class TeamSerializer(Strict):
    name = name_field()
    members = serializers.SerializerMethodField(help_text="Null unless you are one, or an admin.")

    @extend_schema_field(MemberSerializer(many=True, allow_null=True))
    def get_members(self, team: Team) -> Any:
        user, memberships = user_of(self.context["request"]), team.memberships.all()
        is_inside = user.is_superuser or any(membership.user_id == user.pk for membership in memberships)
        return MemberSerializer(memberships, many=True).data if is_inside else None


class TeamViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, viewsets.GenericViewSet):
    """Your teams. Whoever lends hosts sees the names of all."""

    queryset = Team.objects.none()
    serializer_class = TeamSerializer
    lookup_field, lookup_value_regex = "name", "[^/]+"

    def get_queryset(self) -> QuerySet[Team]:
        return access.teams_with_members(user_of(self.request))

    @idempotent
    def create(self, request: Request) -> Response:
        """For admins."""
        team = teams.add(user_of(request), **validated(TeamSerializer, request.data, request))
        return Response(self.get_serializer(team).data, 201)

    def destroy(self, request: Request, name: str) -> Response:
        """For admins. 409 once it has had tasks."""
        teams.delete(user_of(request), self.get_object())
        return Response(status=204)

    @extend_schema(request=MemberSerializer)
    @action(detail=True, methods=["put"], url_path=r"members/(?P<username>[^/]+)")
    def member(self, request: Request, name: str, username: str) -> Response:
        """For its owners: add someone, or change their role."""
        team, body = self._owned(), validated(MemberSerializer, request.data, request)
        if (user := directory.find_user(username)) is None:
            raise Invalid("username", f"There is no user {shown(username)}. Invite them instead.")
        teams.set_member(user_of(request), team, user, **body)
        return Response(self.get_serializer(directory.reload_team(team)).data)

    @extend_schema(responses={204: None})
    @member.mapping.delete
    def remove_member(self, request: Request, name: str, username: str) -> Response:
        """For its owners."""
        team = self._owned()
        teams.remove_member(user_of(request), team, get_object_or_404(directory.members(team), username=username))
        return Response(status=204)

    def _owned(self) -> Team:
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
    is_mailed = serializers.BooleanField(help_text="The server sends mail, and so sends them the link.")


class InvitationViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Invitations that nobody has accepted yet: to your teams, or for an admin all."""

    queryset = Invitation.objects.none()
    serializer_class = InvitationSerializer

    def get_queryset(self) -> QuerySet[Invitation]:
        return access.invitations(user_of(self.request))

    @extend_schema(responses={201: NewInvitationSerializer})
    @idempotent
    def create(self, request: Request) -> Response:
        """Admins invite anyone, and a team's owners invite to their team."""
        body = validated(InvitationSerializer, request.data, request)
        invitation, path = invitations.invite(user_of(request), **body)
        new = {"url": server_url(request) + path, "is_mailed": bool(settings.MAIL_SERVER)}
        return Response(self.get_serializer(invitation).data | new, 201)

    def destroy(self, request: Request, pk: str) -> Response:
        invitations.withdraw(user_of(request), self.get_object())
        return Response(status=204)
