"""The Health page: whether the workers are running, and what is waiting for them."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gputide.core.agent_version import agent_version
from reservations.services.accounting import site_figures
from reservations.services.base import liveness
from reservations.services.base.health import check
from reservations.web.operators.admin_only import for_admins

_SHOWN_FAILING_DELIVERIES = 5


@for_admins
def health(request: HttpRequest) -> HttpResponse:
    context = {
        "is_embedded": settings.EMBEDDED,
        "worker": liveness.find_live_pulse(liveness.SWEEP),
        "is_stalled": check().status == "planner_stalled",
        "last_sweep": liveness.last_pulse_at(liveness.SWEEP),
        "is_training": liveness.find_live_pulse(liveness.TRAINING),
        "model": site_figures.model_in_use(),
        "counts": site_figures.count_unended_tasks_by_state().items(),
        "reasons": site_figures.pending_reasons(),
        "host_count": site_figures.count_joined_hosts(),
        "offline": site_figures.offline_hosts(),
        "agent_version": agent_version(),
        "with_old_agent": site_figures.hosts_with_old_agent(),
        "unsent_count": site_figures.count_unsent_messages(),
        "failing": site_figures.failing_deliveries()[:_SHOWN_FAILING_DELIVERIES],
        "sends_mail": bool(settings.MAIL_SERVER),
    }
    return render(request, "web/operators/health.html", context)
