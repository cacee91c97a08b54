"""The addresses under /agent/v1/."""

from django.urls import path, re_path

from reservations.api import installer, sessions
from reservations.api.agents import archives, files, orders
from reservations.services.agents import agent_wheel

urlpatterns = [
    path("install", installer.script),
    path(agent_wheel.NAME, installer.wheel),
    path("served-agent", orders.served_agent),
    path("join-token", installer.check_join_token),
    path("join", orders.join),
    path("heartbeat", orders.heartbeat),
    path("leave", orders.leave),
    path("version", orders.version),
    path("sessions/<session_id>", sessions.host_dials_in),
    path("attempts/<token>/grant", orders.grant),
    path("attempts/<token>/log", orders.receive_log),
    path("attempts/<token>/finish", orders.finish),
    path("attempts/<token>/inputs/<upload_id>/contents", files.input_contents),
    path("attempts/<token>/changes/saved", files.saved_changes),
    path("attempts/<token>/changes/handed-down", files.handed_down_changes),
    path("attempts/<token>/changes/contents", files.changed_contents),
    path("attempts/<token>/contents/", files.receive_bundle),
    re_path(r"^attempts/(?P<token>\w+)/contents/(?P<sha256>[0-9a-f]{64})/\Z", files.receive_chunk),
    path("attempts/<token>/results", files.offer_results),
    path("attempts/<token>/live-copies/<copy_id>", files.offer_live_copy),
    path("attempts/<token>/live-copies/<copy_id>/failure", files.fail_live_copy),
    path("attempts/<token>/inputs/<upload_id>", archives.input_file),
    path("attempts/<token>/saved", archives.saved_files),
    path("attempts/<token>/handed-down", archives.dependency_outputs),
    path("attempts/<token>/outputs", archives.receive_outputs),
]
