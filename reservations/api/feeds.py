"""Calendar feeds, which are iCalendar files at secret addresses."""

from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, views
from rest_framework.request import Request
from rest_framework.response import Response

from reservations.api.authentication import user_of
from reservations.api.idempotency import idempotent
from reservations.api.links import server_url
from reservations.services.people import calendar_feeds


class FeedSerializer(serializers.Serializer):
    url = serializers.CharField(help_text="Shown once. Whoever has it can read the calendar.")


class FeedView(views.APIView):
    @extend_schema(request=None, responses={201: FeedSerializer})
    @idempotent
    def post(self, request: Request, subject: str) -> Response:
        """Make an iCalendar address for your `tasks` or your `hosts`. The previous address stops working."""
        path = calendar_feeds.make(user_of(request), subject)
        return Response({"url": server_url(request) + path}, status=201)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, subject: str) -> Response:
        """Make the address stop working."""
        calendar_feeds.revoke(user_of(request), subject)
        return Response(status=204)


@require_safe
@never_cache
def calendar(request: HttpRequest, key: str) -> HttpResponse:
    feed = calendar_feeds.find(key)
    if feed is None:
        raise Http404
    return HttpResponse(calendar_feeds.render(feed), content_type="text/calendar; charset=utf-8")
