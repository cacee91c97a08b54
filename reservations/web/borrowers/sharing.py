"""The pages on which a borrower shares a task, and on which others find what is shared with them."""

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Team
from reservations.services.files import sharing
from reservations.services.tasks import task_search
from reservations.web.borrowers.tasks import get_task_or_404
from reservations.web.forms import Form, posted, showing_outcome
from reservations.web.paging import Page

_PAGE_SIZE = 50


class ShareForm(Form):
    user = forms.CharField(
        label="A colleague", required=False, max_length=254, help_text="A username or an e-mail address."
    )
    team = forms.ChoiceField(label="Or a team", required=False)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(posted(request))
        self._team_by_name = {team.name: team for team in user_of(request).own_teams}
        self.set_choices("team", [("", "None"), *((name, name) for name in self._team_by_name)])
        if not self._team_by_name:
            del self.fields["team"]

    def clean_team(self) -> Team | None:
        return self._team_by_name.get(self.cleaned_data["team"])


@login_required
def share(request: HttpRequest, pk: str) -> HttpResponse:
    task = get_task_or_404(request, pk)
    form = ShareForm(request)
    if form.is_valid():
        with form.showing_refusals():
            sharing.share(user_of(request), task, **form.cleaned_data)
            return redirect("share_task", pk)
    context = {
        "task": task,
        "form": form,
        "shares": sharing.list_shares(task),
        "address": request.build_absolute_uri(reverse("task", args=[pk])),
    }
    return render(request, "web/borrowers/share.html", context)


@login_required
@require_POST
def withdraw(request: HttpRequest, pk: str, share_id: str) -> HttpResponse:
    """A share that is gone already, after a double click for example, is no error."""
    old_share = sharing.find_share(get_task_or_404(request, pk), share_id)
    if old_share:
        with showing_outcome(request, f"It is no longer shared with {old_share}."):
            sharing.withdraw(user_of(request), old_share)
    return redirect("share_task", pk)


@login_required
def shared_with_me(request: HttpRequest) -> HttpResponse:
    tasks = task_search.search(
        access.shared_tasks(user_of(request)), words=[], states=[], array_id=request.GET.get("array", "")
    )
    return render(request, "web/borrowers/shared_tasks.html", {"page": Page(request, tasks, _PAGE_SIZE)})
