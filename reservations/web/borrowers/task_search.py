"""The form for searching one's tasks."""

from django import forms
from django.db.models import QuerySet

from reservations.models import State, Task
from reservations.services.tasks import task_search
from reservations.web.forms import Form, search_field

_STATES_BY_GROUP = {
    "waiting": [State.PENDING, State.SCHEDULED],
    "running": [State.STARTING, State.RUNNING, State.FINISHING],
    "completed": [State.COMPLETED],
    "unsuccessful": [State.FAILED, State.TIMEOUT, State.PREEMPTED],
    "cancelled": [State.CANCELLED],
}


class TaskSearchForm(Form):
    q = search_field("Name, command or id")
    state = forms.ChoiceField(
        required=False,
        choices=[("", "Any state"), *((name, name.capitalize()) for name in _STATES_BY_GROUP)],
        widget=forms.Select({"aria-label": "State"}),
    )
    array = forms.CharField(required=False, max_length=20, widget=forms.HiddenInput)

    def search(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        """Return the tasks that match the form. A field that is not valid is ignored."""
        self.full_clean()
        values = self.cleaned_data
        return task_search.search(
            tasks,
            words=values.get("q", "").split(),
            states=_STATES_BY_GROUP.get(values.get("state", ""), []),
            array_id=values.get("array", ""),
        )
