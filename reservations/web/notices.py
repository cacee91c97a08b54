"""The page of a user's notices."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from reservations import access
from reservations.api.authentication import user_of
from reservations.services.notices import notifying
from reservations.web.paging import Page

_PAGE_SIZE = 30


@login_required
def notice_list(request: HttpRequest) -> HttpResponse:
    """List the notices. A POST marks them all as read."""
    user = user_of(request)
    if request.method == "POST":
        notifying.mark_read(user)
        return redirect("notices")
    page = Page(request, access.notices(user), _PAGE_SIZE)
    return render(request, "web/notices.html", {"page": page})
