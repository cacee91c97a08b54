"""The addresses of folders, and of tasks' manifests, live copies and shares."""

from django.urls import path, re_path

from reservations.api.files import folders
from reservations.api.files.shares import ShareViewSet
from reservations.api.files.task_files import LiveCopyViewSet, OutputViewSet

urlpatterns = [
    path("folders/", folders.FolderView.as_view()),
    path("contents/", folders.BundleView.as_view()),
    re_path(r"^contents/(?P<sha256>[0-9a-f]{64})/$", folders.ChunkView.as_view()),
    path("tasks/<str:pk>/manifest/", OutputViewSet.as_view({"get": "manifest"})),
    path("tasks/<str:pk>/contents/", OutputViewSet.as_view({"post": "contents"})),
    path("tasks/<str:pk>/live-copies/", LiveCopyViewSet.as_view({"post": "create"})),
    path("tasks/<str:pk>/live-copies/<str:copy_id>/", LiveCopyViewSet.as_view({"get": "retrieve"})),
    path("tasks/<str:pk>/live-copies/<str:copy_id>/manifest/", LiveCopyViewSet.as_view({"get": "manifest"})),
    path("tasks/<str:pk>/live-copies/<str:copy_id>/contents/", LiveCopyViewSet.as_view({"post": "contents"})),
    path("tasks/<str:pk>/live-copies/<str:copy_id>/outputs.zip", LiveCopyViewSet.as_view({"get": "zip"})),
    path("tasks/<str:pk>/shares/", ShareViewSet.as_view({"get": "list", "post": "create"})),
    path("tasks/<str:pk>/shares/<str:share_id>/", ShareViewSet.as_view({"delete": "destroy"})),
]
