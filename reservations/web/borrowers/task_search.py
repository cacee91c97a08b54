"""Finding one's tasks."""

import json

from django import forms
from django.db.models import Q, QuerySet

from reservations.models import State, Task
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
        for word in asked.get("q", "").split():
            # SQLite keeps a command as the JSON that it was given, with escapes.
            in_command = Q(
                *(("program__command__icontains", text) for text in {word, json.dumps(word)[1:-1]}), _connector=Q.OR
            )
            tasks = tasks.filter(Q(pk=word) | Q(name__icontains=word) | Q(program__template=word) | in_command)
        if state := asked.get("state"):
            tasks = tasks.filter(state__in=_GROUPS[state])
        if array := asked.get("array"):
            return tasks.filter(parent=array).order_by("array_index")
        return tasks.filter(parent=None).order_by("-created_at")
