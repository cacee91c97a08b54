"""Finding one's tasks."""

from django import forms
from django.db.models import QuerySet

from reservations.models import State, Task
from reservations.services.tasks import task_search
from reservations.web.forms import Form, search_field

_GROUPS = {
    "waiting": [State.PENDING, State.SCHEDULED],
    "running": [State.STARTING, State.RUNNING, State.FINISHING],
    "completed": [State.COMPLETED],
    "unsuccessful": [State.FAILED, State.TIMEOUT, State.PREEMPTED],
    "cancelled": [State.CANCELLED],
}


class TaskSearch(Form):
    q = search_field("Name, command or id")
    state = forms.ChoiceField(
        required=False,
        choices=[("", "Any state"), *((name, name.capitalize()) for name in _GROUPS)],
        widget=forms.Select({"aria-label": "State"}),
    )
    array = forms.CharField(required=False, max_length=20, widget=forms.HiddenInput)

    def narrow(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        """Every word must match. A field that is not valid narrows nothing."""
        self.is_valid()
        asked = self.cleaned_data
        return task_search.search(
            tasks,
            words=asked.get("q", "").split(),
            states=_GROUPS.get(asked.get("state", ""), []),
            array_id=asked.get("array", ""),
        )
