"""Showing a quote to a borrower, and asking whether to book it."""

import shlex
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from gputide.cli import terminal
from gputide.cli.terminal import say, when
from gputide.client import Json, Quote
from gputide.client._types import Offer, Suggestion
from gputide.core.errors import GputideError
from gputide.core.reason_codes import Reason
from gputide.core.units import spell_duration, spell_size

_MAX_LISTED_PIECES = 20
# The borrower is warned if the chance of finishing in the reserved time is below this.
_LOW_CHANCE = 0.5
# A task that starts within this time is booked without asking.
_IMMEDIATE_START = timedelta(minutes=1)
_HINT_BY_REASON: dict[str, str] = {
    Reason.INSTALL: "--no-install leaves it out.",
    Reason.PYTHON: "--python VERSION takes another, and --python any takes the host's own.",
    Reason.CONDA: "--install-from FILE takes another file, and --no-install none.",
}
_SPELL_BY_FIELD: dict[str, Callable[[Any], str]] = {
    "host": lambda _: "without --host",
    "gpu_model": lambda _: "with no model in --gpus",
    "min_gpu_memory_mib": lambda _: "without --gpu-memory",
    "gpus": lambda gpus: f"with --gpus {gpus}",
    "cpus": lambda cpus: f"with --cpus {cpus}",
    "memory_mib": lambda mib: f"with --mem {spell_size(mib)}",
    "time_seconds": lambda seconds: f"with --time {spell_duration(seconds)}",
    "resumable": lambda _: "with --resumable, if it saves its work",
}


def confirm_quote(quote: Quote, body: Json, *, dry_run: bool, yes: bool) -> None:
    """Show a quote, and return only if the task should be booked. A dry run asks nothing, and fails if nothing fits."""
    for note in quote["notes"]:
        say(note)
    if quote["right_size"] and "right_size" not in body:
        say(f"{quote['right_size']['message']} Accept that with --right-size.")

    if quote["reason"] == Reason.STANDBY:
        say(quote["message"])
    elif quote["fits"]:
        _show_fitting_quote(quote, body)
        if not dry_run and _starts_later(quote):
            terminal.confirm("Book it?", yes=yes, default=True)
    else:
        for offer in quote["alternatives"]:
            say(f"What would fit{_spell_time_to_give_up(body)}: {_describe_offer(offer)}")
        for suggestion in quote.get("suggestions", []):  # An older server sends none.
            say(_describe_suggestion(suggestion, body))
        if dry_run:
            raise GputideError(quote["message"])
        _confirm_queueing(quote, body, yes=yes)


def _spell_time_to_give_up(body: Json) -> str:
    if "start_at" in body:
        return " with a later --at"
    return " without --deadline" if "deadline" in body else ""


def _describe_suggestion(suggestion: Suggestion, body: Json) -> str:
    changes: Json = dict(suggestion["changes"])
    if "gpus" in changes and "gpu_model" in body:
        changes["gpus"] = shlex.quote(f"{body['gpu_model']}:{changes['gpus']}")
    if changes.keys() <= _SPELL_BY_FIELD.keys():
        options = " and ".join(_SPELL_BY_FIELD[name](value) for name, value in changes.items())
    else:  # A newer server may change a field that this does not know.
        options = suggestion["description"]
    return f"What would fit {options}: {_describe_offer(suggestion['offer'])} {suggestion['warning']}".rstrip()


def _show_fitting_quote(quote: Quote, body: Json) -> None:
    say(f"Quote: {_describe_offer(quote)}")
    say(quote["message"])
    if body.get("resumable") or len(quote["pieces"]) > 1:
        _show_pieces(quote)
    elif _is_unlikely_to_finish(quote):
        say("Warning: it will probably not finish in that time.")
    for offer in quote["alternatives"]:
        say(f"Also possible: {_describe_offer(offer)}")


def _is_unlikely_to_finish(quote: Quote) -> bool:
    prediction = quote["prediction"]
    if not prediction or prediction["chance"] is None:
        return False
    return prediction["chance"] < _LOW_CHANCE


def _starts_later(quote: Quote) -> bool:
    if not quote["planned_start"]:
        return False
    return datetime.fromisoformat(quote["planned_start"]) > terminal.now() + _IMMEDIATE_START


def _confirm_queueing(quote: Quote, body: Json, *, yes: bool) -> None:
    """Return only if a task that fits nowhere at present should wait in the queue."""
    if not quote["runnable"]:
        raise GputideError(f"{quote['message']} {_HINT_BY_REASON.get(quote['reason'], '')}".rstrip())
    if "after" in body:
        # The task waits for others anyway, and what is in its way now may be gone by then.
        return
    if "start_at" in body and quote["reason"] != Reason.BEYOND_HORIZON:
        raise GputideError(quote["message"])
    terminal.confirm(f"{quote['message']} Queue it anyway?", yes=yes)


def _show_pieces(quote: Quote) -> None:
    pieces = quote["pieces"]
    if len(pieces) > 1:
        say(f"As the plan stands it runs in {len(pieces)} pieces, of which the first is promised:")
        for piece in pieces[:_MAX_LISTED_PIECES]:
            say(f"  {when(piece['start'])} to {when(piece['end'])} on {piece['host_name']}")
        if len(pieces) > _MAX_LISTED_PIECES:
            say(f"  and {len(pieces) - _MAX_LISTED_PIECES} more")
    if _is_run_time_known(quote) and not quote["expected_end"]:
        say("Warning: the lent time in sight is not enough to finish it.")


def _is_run_time_known(quote: Quote) -> bool:
    prediction = quote["prediction"]
    if not prediction:
        return False
    return prediction["basis"] == "stated" or bool(prediction["expected_seconds"])


def _describe_offer(offer: Offer) -> str:
    sandbox_warning = " (no sandbox)" if offer["isolation"] == "none" else ""
    clauses = [
        f"{offer['gpu_kind']} on {offer['host_name']}{sandbox_warning}",
        f"{offer['host_owner']}'s machine",
        f"starting {when(offer['planned_start'])} (by {when(offer['promised_start'])} at the latest)",
    ]
    if offer["expected_end"]:
        clauses.append(f"likely done {when(offer['expected_end'])}")
    what_is_reserved = "its first piece reserved" if len(offer.get("pieces", ())) > 1 else "reserved"
    clauses.append(f"{what_is_reserved} until {when(offer['reserved_until'])}")
    return ", ".join(clauses) + "."
