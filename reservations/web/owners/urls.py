"""The addresses of the owners' pages."""

from django.urls import path

from reservations.web.owners import dashboard, hosts, lending, paused_tasks, reclaiming, setup
from reservations.web.owners.lending_forms import CalendarForm, OnceForm, WeeklyForm

urlpatterns = [
    path("dashboard/", dashboard.dashboard, name="dashboard"),
    path("dashboard/export/", dashboard.export, name="export"),
    path("hosts/", hosts.host_list, name="hosts"),
    path("hosts/add/", setup.add, name="add_host"),
    path("hosts/<pk>/", hosts.detail, name="host"),
    path("hosts/<pk>/telemetry/", hosts.readings, name="host_telemetry"),
    path("hosts/<pk>/agent/", setup.agent, name="host_agent"),
    path("hosts/<pk>/settings/", setup.settings, name="host_settings"),
    path("hosts/<pk>/hand-over/", setup.hand_over, name="hand_over_host"),
    path("hosts/<pk>/remove/", setup.remove, name="remove_host"),
    path("hosts/<pk>/lending/", lending.lend, {"form_class": WeeklyForm}, name="lend_weekly"),
    path("hosts/<pk>/lending/once/", lending.lend, {"form_class": OnceForm}, name="lend_once"),
    path("hosts/<pk>/lending/calendar/", lending.lend, {"form_class": CalendarForm}, name="lend_calendar"),
    path("hosts/<pk>/lending/suggested/", lending.accept_suggestion, name="accept_suggestion"),
    path("windows/<pk>/delete/", lending.delete_window, name="delete_window"),
    path("hosts/<pk>/reclaim/", reclaiming.reclaim, name="reclaim"),
    path("hosts/<pk>/reclaim/undo/", reclaiming.undo, name="undo_reclaim"),
    path("hosts/<pk>/paused/<task_id>/end/", paused_tasks.end, name="end_paused_task"),
    path("reclaims/<pk>/", reclaiming.progress, name="reclaim_progress"),
]
