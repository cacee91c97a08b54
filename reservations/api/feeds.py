"""Private calendars."""

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api.authentication import user_of
from reservations.api.hosts import server_url
from reservations.api.idempotency import idempotent
from reservations.services.people import calendar_feeds


class FeedSerializer(serializers.Serializer):
    url = serializers.CharField(help_text="Shown once. Whoever has it can read the calendar.")


class FeedView(views.APIView):
    @extend_schema(request=None, responses={201: FeedSerializer})
    @idempotent
    def post(self, request: Request, subject: str) -> Response:
        """Make an iCalendar address for your `tasks` or your `hosts`. The one before it stops working."""
        return Response({"url": server_url(request) + calendar_feeds.make(user_of(request), subject)}, 201)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, subject: str) -> Response:
        calendar_feeds.revoke(user_of(request), subject)
        return Response(status=204)


@require_safe
@never_cache
def calendar(request: HttpRequest, key: str) -> HttpResponse:
    if (feed := calendar_feeds.find(key)) is None:
        raise Http404
    return HttpResponse(calendar_feeds.render(feed), content_type="text/calendar; charset=utf-8")
