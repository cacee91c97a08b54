"""The routes under /api/v1/."""

from csp.constants import UNSAFE_INLINE
from csp.decorators import csp_update
from django.urls import path, re_path
from drf_spectacular.views import SpectacularAPIView, SpectacularSwaggerSplitView
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.routers import SimpleRouter

from reservations.api import (
    feeds,
    history,
    hosts,
    notices,
    people,
    problems,
    quotas,
    sessions,
    tasks,
    templates,
    tokens,
    usage,
    windows,
)
from reservations.api.files import uploads
from reservations.api.files import urls as file_urls

router = SimpleRouter()
router.register("hosts", hosts.HostViewSet)
router.register("windows", windows.WindowViewSet)
router.register("tasks", tasks.TaskViewSet)
router.register("uploads", uploads.UploadViewSet)
router.register("datasets", uploads.DatasetViewSet)
router.register("users", people.UserViewSet)
router.register("teams", people.TeamViewSet)
router.register("invitations", people.InvitationViewSet)
router.register("tokens", tokens.TokenViewSet)
router.register("logins", tokens.LoginViewSet, basename="login")
router.register("notices", notices.NoticeViewSet)
router.register("destinations", notices.DestinationViewSet)

app_name = "api"
_allow_inline_styles = csp_update({"style-src": [UNSAFE_INLINE]})  # Swagger UI needs them.

urlpatterns = [
    *router.urls,
    *file_urls.urlpatterns,
    path("tasks/<pk>/outputs.zip", tasks.TaskViewSet.as_view({"get": "zip"})),
    path("tasks/<pk>/outputs.tar", tasks.TaskViewSet.as_view({"get": "tar"})),
    re_path(r"^tasks/(?P<pk>[^/]+)/outputs/(?P<path>[\s\S]+)\Z", tasks.TaskViewSet.as_view({"get": "output"})),
    path("tasks/<pk>/ssh/", sessions.SshView.as_view()),
    path("quotes/", tasks.QuoteView.as_view()),
    path("templates/", templates.TemplatesView.as_view()),
    path("quotas/", quotas.QuotasView.as_view()),
    path("quotas/everyone/", quotas.QuotaView.as_view()),
    path("quotas/users/<str:username>/", quotas.QuotaView.as_view()),
    path("quotas/teams/<str:name>/", quotas.QuotaView.as_view()),
    path("me/quotas/", quotas.StandingView.as_view()),
    re_path(r"^feeds/(?P<subject>tasks|hosts)/$", feeds.FeedView.as_view()),
    path("usage/", usage.UsageView.as_view()),
    path("usage.csv", usage.UsageCsvView.as_view()),
    path("history.csv", history.HistoryView.as_view()),
    path("history/imports/", history.ImportView.as_view()),
    path("me/", people.MeView.as_view()),
    path("audit/", notices.AuditView.as_view()),
    path("schema/", SpectacularAPIView.as_view(content_negotiation_class=DefaultContentNegotiation), name="schema"),
    path("docs/", _allow_inline_styles(SpectacularSwaggerSplitView.as_view(url_name="api:schema")), name="docs"),
    # Answer 404 where Django would redirect to add a missing slash, because a redirected POST loses its body.
    re_path(r"^(?!docs$)", problems.not_found),
]
