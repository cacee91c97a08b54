"""What the booking page's live quote shows."""

import json
import math

from django.utils import timezone

from gputide.core.units import MINUTE, spell_duration
from reservations.models import Task
from reservations.services.planning import quotes, suggestions
from reservations.services.planning.quotes import Offer, Quote
from reservations.services.planning.suggestions import Suggestion
from reservations.web import local_time
from reservations.web.borrowers import command_line
from reservations.web.borrowers.booking_forms import BookingForm
from reservations.web.drawings import TimeBar
from reservations.web.filters import when

_NOTICEABLE_SPEED_RATIO = 1.1


def build_context(form: BookingForm) -> dict[str, object]:
    draft = form.draft()
    task_quote = quotes.quote(draft.task)
    best_offer = task_quote.offer
    alternatives = [
        (
            offer,
            _values_for_offer(form, offer, task_quote),
            _describe_difference(form, offer, best_offer),
            _describe_start(offer),
        )
        for offer in task_quote.alternatives
    ]
    context: dict[str, object] = {
        "quote": task_quote,
        "notes": draft.notes,
        "alternatives": alternatives,
        "suggestions": _suggestions_for_form(form, draft.task, task_quote),
        "command_line": command_line.write_command(form, draft.task),
    }
    if best_offer:
        context["bar"] = TimeBar(best_offer.planned_start, best_offer.expected_end, best_offer.reserved_until)
        context["starts"] = _describe_start(best_offer)
    return context


def _values_for_offer(form: BookingForm, offer: Offer, task_quote: Quote) -> str:
    """Return, as JSON, the values with which the form would get an alternative."""
    values = {"host": offer.host.pk, "gpu_model": offer.gpu_model}
    if not task_quote.fits:
        next_whole_minute = math.ceil(offer.planned_start.timestamp() / MINUTE) * MINUTE
        values |= {
            "when": "start_at" if form.kind == "hold" else "not_before",
            "moment": local_time.as_field_value(next_whole_minute),
        }
        if form.cleaned_data["end_at"]:
            values |= {"end_at": "", "time_seconds": spell_duration(offer.prediction.reserved_seconds)}
    return json.dumps(values)


def _suggestions_for_form(form: BookingForm, task: Task, task_quote: Quote) -> list[tuple[Suggestion, str, str]]:
    """Return each suggestion that the form has fields for, with their new values as JSON, and with its start."""
    rows = []
    for suggestion in suggestions.find(task, task_quote):
        if suggestion.changes.keys() <= form.fields.keys():
            values = {name: form.fields[name].prepare_value(value) for name, value in suggestion.changes.items()}
            rows.append((suggestion, json.dumps(values), _describe_start(suggestion.offer)))
    return rows


def _describe_start(offer: Offer) -> str:
    return "now" if offer.planned_start <= timezone.now() else when(offer.planned_start)


def _describe_difference(form: BookingForm, offer: Offer, best_offer: Offer | None) -> str:
    """Return the heading of an alternative. It is called faster or slower only if both offers have a prediction."""
    if best_offer is None:
        has_deadline = form.cleaned_data["when"] == "deadline"
        return "Book it without its deadline, starting" if has_deadline else "Book it for a start"
    seconds = offer.prediction.expected_seconds
    best_seconds = best_offer.prediction.expected_seconds
    if seconds and best_seconds:
        if best_seconds / seconds > _NOTICEABLE_SPEED_RATIO:
            return "A faster GPU"
        if seconds / best_seconds > _NOTICEABLE_SPEED_RATIO:
            return "A slower GPU"
    return "Another GPU"
