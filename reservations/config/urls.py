"""The site's top-level routes."""

from allauth.account.decorators import secure_admin_login
from django.contrib import admin
from django.urls import include, path

from reservations.api import feeds
from reservations.api.health import healthz, metrics

admin.site.site_header = "gputide admin"
admin.site.site_title = "gputide admin"
admin.site.login = secure_admin_login(admin.site.login)  # type: ignore[method-assign]

urlpatterns = [
    path("api/v1/", include("reservations.api.urls")),
    path("agent/v1/", include("reservations.api.agents.urls")),
    path("calendars/<key>.ics", feeds.calendar, name="feed"),
    path("healthz", healthz),
    path("metrics", metrics),
    path("admin/", admin.site.urls),
    path("", include("reservations.web.urls")),
]

handler400 = "reservations.api.problems.bad_request"
handler404 = "reservations.api.problems.not_found"
handler500 = "reservations.api.problems.server_error"
