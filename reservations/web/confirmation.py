"""Asking before something is done that cannot be undone."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def is_confirmed(request: HttpRequest) -> bool:
    return "confirmed" in request.POST


def ask(request: HttpRequest, template: str = "web/confirm.html", **context: object) -> HttpResponse:
    """Show a page whose button sends the same request again, confirmed.

    The template needs a `question`, its `consequence`, the button's `action`, and the address to go `back` to.
    """
    posted_fields = []
    for name, values in request.POST.lists():
        posted_fields += [(name, value) for value in values]
    return render(request, template, {"posted": posted_fields, **context})
