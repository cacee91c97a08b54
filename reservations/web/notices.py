from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from reservations.api.authentication import user_of
from reservations.services import notices

_PAGE_SIZE = 30


@login_required
def notice_list(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    if request.method == "POST":
        notices.mark_read(user)
        return redirect("notices")
    page = Paginator(user.notices.order_by("-pk"), _PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "web/notices.html", {"page": page})
