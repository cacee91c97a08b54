"""A decorator for the pages that only admins may see."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponseBase

from reservations.api.authentication import user_of

View = Callable[..., HttpResponseBase]


def for_admins(view: View) -> View:
    """Ask a visitor to sign in, and answer 404 to a user who is not an admin."""

    @login_required
    @wraps(view)
    def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        if not user_of(request).is_superuser:
            raise Http404
        return view(request, **arguments)

    return guarded
