"""What all booking forms share, and the form for a hold. Each translates its fields into the API's body."""

from typing import Any

from django import forms
from django.http import HttpRequest

from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.task_body import TaskBodySerializer
from reservations.models import Task
from reservations.services.hosts import host_search
from reservations.services.people import directory
from reservations.services.tasks import drafts, reruns
from reservations.web.forms import Form, MomentField, duration_field, posted, size_field

_FIELDS_THAT_A_LINK_MAY_FILL = ("host", "gpus", "gpu_model", "when", "moment", "end_at", "time_seconds")
_AS_SOON_AS_POSSIBLE = ("", "As soon as possible")
_EXACTLY_AT = ("start_at", "Exactly at")


class BookingForm(Form):
    """The fields that every booking has.

    With an `earlier_task`, the form books that task again, and keeps whatever it has no field for.
    """

    kind: str
    template_name = ""
    main_field_names: tuple[str, ...]
    """These fields are always shown. The others are folded away under "More options"."""

    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=0)
    time_seconds = duration_field(label="Time", if_empty="predicted", example="2h30m")
    when = forms.ChoiceField(
        required=False,
        choices=[_AS_SOON_AS_POSSIBLE, ("not_before", "Not before"), _EXACTLY_AT, ("deadline", "Done by")],
    )
    moment = MomentField(label="Date and time", required=False)
    end_at = MomentField(
        label="Until", required=False, help_text="In place of a time. The GPUs are free for the next booking by then."
    )
    name = forms.CharField(required=False)
    host = forms.ChoiceField(required=False)
    gpu_model = forms.CharField(
        label="GPU model", required=False, widget=forms.TextInput({"placeholder": "any", "list": "gpu-models"})
    )
    min_gpu_memory_mib = size_field(label="GPU memory", if_empty="any", example="24G")
    cpus = forms.IntegerField(label="CPUs", required=False, widget=forms.NumberInput({"placeholder": "1"}))
    memory_mib = size_field(label="Memory", example="such as 32G")
    team = forms.ChoiceField(label="Team whose quota it counts in", required=False)

    def __init__(self, request: HttpRequest, earlier_task: Task | None, **defaults: Any) -> None:
        self.request = request
        self.earlier_task = earlier_task
        initial = dict(defaults)
        if earlier_task:
            initial |= self.initial_from_task(earlier_task.origin)
        initial |= {name: request.GET[name] for name in _FIELDS_THAT_A_LINK_MAY_FILL if name in request.GET}
        if initial.get("end_at"):
            initial["time_seconds"] = None
        super().__init__(posted(request), initial=initial)

        user = user_of(request)
        host_choices = host_search.ids_and_names(access.hosts(user))
        self.set_choices("host", [("", "Any"), *host_choices])
        self._host_ids = {host_id for host_id, _ in host_choices}
        team_choices = [(name, name) for name in directory.team_names(user)]
        if len(team_choices) > 1:
            self.set_choices("team", [("", "Your first"), *team_choices])
        else:
            del self.fields["team"]

    def initial_from_task(self, task: Task) -> dict[str, Any]:
        """Return what the borrower asked for in an earlier task, as initial values."""
        initial = {
            name: value for name, value in task.program.asked.items() if name in self.base_fields and value is not None
        }
        if initial.pop("end_at", None):
            initial["time_seconds"] = task.timing.time_seconds
        return initial | {"host": task.resources.only_host_id}

    @property
    def has_left_its_template(self) -> bool:
        """Whether the earlier task had a template, and the form books something else."""
        return bool(self.earlier_task and self.earlier_task.program.template not in ("", self.template_name))

    @property
    def lost_params(self) -> dict[str, Any]:
        """The earlier task's values for its template that the form's template, or its command, does not take."""
        if self.earlier_task is None or not self.earlier_task.program.template:
            return {}
        return reruns.lost_params(self.earlier_task, self.template_name)

    def explain_losses(self) -> list[str]:
        """Say what the form could not keep of the earlier task."""
        if self.earlier_task is None:
            return []
        losses = []
        if self.template_name:
            for name, value in self.lost_params.items():
                losses.append(f"{reruns.describe_lost_param(name, value)}, so that is left out.")
        if self.has_left_its_template:
            losses.append(
                f"Its template {self.earlier_task.program.template} has been deleted. Its files and options are kept: "
                "give a command, or choose another template."
            )
        only_host = self.earlier_task.resources.only_host
        if only_host and only_host.pk not in self._host_ids:
            losses.append(f"You can no longer book its host {only_host}, so any host may run it.")
        return losses

    @property
    def main_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.main_field_names]

    @property
    def folded_fields(self) -> list[forms.BoundField]:
        folded_names = self.base_fields.keys() - {"command", "moment", "end_at", *self.main_field_names}
        return [field for field in self.visible_fields() if field.name in folded_names]

    @property
    def has_folded_errors(self) -> bool:
        return any(field.errors for field in self.folded_fields)

    def clean_gpu_model(self) -> str:
        model = str(self.cleaned_data["gpu_model"])
        return "" if model.lower() == "any" else model

    def clean(self) -> None:
        if self.cleaned_data.get("when") != "start_at":
            self.cleaned_data["end_at"] = None  # The page shows this field only for an exact start.
        if self.cleaned_data.get("end_at") and self.cleaned_data.get("time_seconds"):
            self.add_error("end_at", "Give this or a time, not both.")
        is_moment_blank = not self.cleaned_data.get("moment") and "moment" not in self.errors
        if self.cleaned_data.get("when") and is_moment_blank:
            self.add_error("moment", "Choose a date and time.")

    def api_body(self) -> dict[str, Any]:
        """Return the body that the API would be sent. An empty field becomes null."""
        body: dict[str, Any] = {name: None if value in ("", []) else value for name, value in self.cleaned_data.items()}
        time_field_name = body.pop("when")
        moment = body.pop("moment")
        if time_field_name:
            body[time_field_name] = moment.isoformat()
        if body["end_at"]:
            body["end_at"] = body["end_at"].isoformat()
        return body

    def draft(self) -> drafts.Draft:
        body = self.api_body()
        if self.earlier_task:
            if self.lost_params:
                body["params"] = dict.fromkeys(self.lost_params) | body.get("params", {})
            body = reruns.request_body(self.earlier_task, body)
        values = validated(TaskBodySerializer, body, self.request)
        draft = drafts.draft(user_of(self.request), **values)
        if self.earlier_task:
            return reruns.link(self.earlier_task, draft)
        return draft

    def _show_refusal(self, name: str, message: str) -> None:
        """The form's one field `moment` stands for three fields of the API."""
        if name in ("start_at", "not_before", "deadline"):
            name = "moment"
        super()._show_refusal(name, message)


class HoldForm(BookingForm):
    kind = "hold"
    main_field_names = ("gpus", "time_seconds", "host", "when")

    time_seconds = duration_field(label="Time", initial="4h", example="such as 4h")
    when = forms.ChoiceField(required=False, choices=[_AS_SOON_AS_POSSIBLE, _EXACTLY_AT])

    def api_body(self) -> dict[str, Any]:
        return super().api_body() | {"hold": True}
