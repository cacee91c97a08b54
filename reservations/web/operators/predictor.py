"""The Predictor page: what the predictor has promised, against what has happened."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from reservations.services.accounting import site_figures
from reservations.services.prediction import accuracy
from reservations.web import local_time
from reservations.web.drawings import Scatter
from reservations.web.operators.admin_only import for_admins

_MAX_SCATTER_POINTS = 400
_SHOWN_MODELS = 5
_BASIS_MEANINGS = {
    "trained": "It has seen the workload, the variant and the GPU",
    "new_variant": "A variant that it has not seen",
    "new_gpu": "A kind of GPU that it has not seen",
    "new_workload": "A workload with few runs or none",
    "trial": "A trial of the same command",
    "no_history": "No prediction: the default time",
    "stated": "The time that the user stated",
}


@for_admins
def accuracy_report(request: HttpRequest) -> HttpResponse:
    """Report on the runs with the chosen `basis`, or else on all that had a prediction."""
    all_results = accuracy.latest()
    basis = request.GET.get("basis", "")
    if basis:
        results = [result for result in all_results if result.basis == basis]
    else:
        results = [result for result in all_results if result.chance is not None]
    context = {
        "basis": basis,
        "rows": _rows_by_basis(all_results),
        "score": accuracy.score(results) if results else None,
        "most_runs": accuracy.LATEST_RUNS,
        "scatter": _predicted_against_real(results),
        "over_time": _chart_data(results),
        "models": site_figures.trained_models()[:_SHOWN_MODELS],
    }
    return render(request, "web/operators/predictor.html", context)


def _rows_by_basis(results: list[accuracy.Result]) -> list[tuple[str, str, accuracy.Score]]:
    scores = accuracy.scores(results, lambda result: result.basis)
    return [(basis, meaning, scores[basis]) for basis, meaning in _BASIS_MEANINGS.items() if basis in scores]


def _predicted_against_real(results: list[accuracy.Result]) -> Scatter:
    points = [
        (result.expected_seconds, result.run_seconds, result.is_miss)
        for result in results
        if result.expected_seconds and result.is_whole
    ]
    return Scatter(points[:_MAX_SCATTER_POINTS])


def _chart_data(results: list[accuracy.Result]) -> dict[str, object]:
    zone = timezone.get_current_timezone()
    scores_by_day = accuracy.scores(results, lambda result: result.ended_at.astimezone(zone).date())
    days = sorted(scores_by_day)
    scores = [scores_by_day[day] for day in days]
    promised_misses = [_percent(score.promised_misses) for score in scores]
    real_misses = [_percent(score.misses) for score in scores]
    utilisations = [_percent(score.utilisation) for score in scores]
    return {
        "is_daily": True,
        "times": [local_time.start_of_day(day).timestamp() for day in days],
        "misses": [promised_misses, real_misses],
        "utilisation": [utilisations],
    }


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)
