"""Whether the workers are at work, and what is waiting for them."""

from django.conf import settings
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from gputide.core.agent_version import agent_version
from reservations.models import Delivery, Host, State, Task, TrainedModel
from reservations.models.tasks import FINAL_STATES
from reservations.services.base import liveness
from reservations.services.base.health import check
from reservations.web.operators.admin_only import for_admins

_UNENDED = [state for state in State if state not in FINAL_STATES]


@for_admins
def health(request: HttpRequest) -> HttpResponse:
    unended = Task.objects.filter(state__in=_UNENDED, array_size=0)
    counts, pending = dict(unended.values_list("state").annotate(Count("pk"))), unended.filter(state=State.PENDING)
    reasons = pending.values("reason").annotate(count=Count("pk"), since=Min("created_at"), example=Min("message"))
    hosts = Host.objects.filter(removed_at=None).exclude(seen_at=None)
    context = {
        "is_embedded": settings.EMBEDDED,
        "worker": liveness.alive(liveness.SWEEP),
        "is_stalled": check().status == "planner_stalled",
        "last_sweep": liveness.last(liveness.SWEEP),
        "is_training": liveness.alive(liveness.TRAINING),
        "model": TrainedModel.objects.serving(),
        "counts": {state: counts.get(state, 0) for state in _UNENDED}.items(),
        "reasons": reasons.order_by("-count"),
        "host_count": hosts.count(),
        "offline": hosts.filter(online=False).order_by("name"),
        "agent_version": agent_version(),
        "with_old_agent": hosts.exclude(agent_version=agent_version()).order_by("name"),
        "unsent_count": Delivery.objects.count(),
        "failing": Delivery.objects.exclude(problem="").select_related("destination").order_by("created_at")[:5],
        "sends_mail": bool(settings.MAIL_SERVER),
    }
    return render(request, "web/operators/health.html", context)
