"""The predictor's record: what it has promised, against what has happened."""

from datetime import datetime, time

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from reservations.services.accounting import site_figures
from reservations.services.prediction import accuracy
from reservations.web.drawings import Scatter
from reservations.web.operators.admin_only import for_admins

_MOST_POINTS = 400
_BASES = {
    "trained": "It has seen the workload, the variant and the GPU",
    "new_variant": "A variant that it has not seen",
    "new_gpu": "A kind of GPU that it has not seen",
    "new_workload": "A workload with few runs or none",
    "no_history": "No prediction: the default time",
    "stated": "The time that the user stated",
}


@for_admins
def record(request: HttpRequest) -> HttpResponse:
    everything, basis = accuracy.latest(), request.GET.get("basis", "")
    by_basis = accuracy.scores(everything, lambda result: result.basis)
    chosen = [result for result in everything if (result.basis == basis if basis else result.chance is not None)]
    zone = timezone.get_current_timezone()
    days = sorted(accuracy.scores(chosen, lambda result: result.ended_at.astimezone(zone).date()).items())
    whole = [(r.expected_seconds, r.run_seconds, r.is_miss) for r in chosen if r.expected_seconds and r.is_whole]
    context = {
        "basis": basis,
        "rows": [(name, meaning, by_basis[name]) for name, meaning in _BASES.items() if name in by_basis],
        "score": chosen and accuracy.score(chosen),
        "most_runs": accuracy.LATEST_RUNS,
        "scatter": Scatter(whole[:_MOST_POINTS]),
        "over_time": {
            "is_daily": True,
            "times": [datetime.combine(day, time(), zone).timestamp() for day, _ in days],
            "misses": [[_percent(s.promised_misses) for _, s in days], [_percent(s.misses) for _, s in days]],
            "utilisation": [[_percent(score.utilisation) for _, score in days]],
        },
        "models": site_figures.trained_models()[:5],
    }
    return render(request, "web/operators/predictor.html", context)


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)
