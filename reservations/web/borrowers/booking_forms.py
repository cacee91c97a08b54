"""The forms that book a command, a template and a hold. Each one translates its fields into the API's body."""

import shlex
from typing import Any

from django import forms
from django.http import HttpRequest

from gputide.templates.definitions import Parameter, Template
from gputide.templates.parameters import spell_value
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.task_body import TaskBodySerializer
from reservations.models import Task
from reservations.services.hosts import host_search
from reservations.services.people import directory
from reservations.services.planning import right_sizing
from reservations.services.tasks import drafts, reruns
from reservations.web.borrowers.typed_commands import split_command
from reservations.web.forms import Form, MomentField, ParsedField, duration_field, posted, size_field

_FIELDS_THAT_A_LINK_MAY_FILL = ("host", "gpus", "gpu_model", "when", "moment", "end_at", "time_seconds")
_API_INPUT_KEYS = ("upload", "path", "unpack")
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

    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1)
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


class ProgramForm(BookingForm):
    """The fields that a command and a template share."""

    # booking.js fills this with the API's inputs that it has uploaded, and adds to each what it shows of it.
    inputs = forms.JSONField(required=False, widget=forms.HiddenInput)
    resume = forms.BooleanField(label="Begin from the files that it left", required=False)
    gpu_share_mib = size_field(label="Share of a GPU", if_empty="a whole one", example="6G")
    network = forms.BooleanField(label="It needs a network", required=False)
    right_size = forms.BooleanField(label="Take fewer CPUs or less memory, where that is as fast", required=False)
    standby = forms.BooleanField(label="On standby: in idle time, with no promise and no quota", required=False)
    datasets = forms.MultipleChoiceField(
        label="Data sets, in /data", required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, request: HttpRequest, earlier_task: Task | None, **defaults: Any) -> None:
        user = user_of(request)
        super().__init__(request, earlier_task, right_size=right_sizing.is_automatic(user), **defaults)
        if earlier_task and earlier_task.output_bytes and not earlier_task.array_size:
            self.main_field_names = (*self.main_field_names, "resume")
        else:
            del self.fields["resume"]
        dataset_names = set(self.initial.get("datasets", ()))
        for dataset in access.datasets(user):
            dataset_names.add(dataset.name if dataset.user == user else f"{dataset.user}/{dataset.name}")
        if dataset_names:
            self.set_choices("datasets", [(name, name) for name in sorted(dataset_names)])
        else:
            del self.fields["datasets"]

    def clean_inputs(self) -> list[dict[str, Any]]:
        inputs = self.cleaned_data["inputs"] or []
        if not isinstance(inputs, list) or not all(isinstance(file, dict) for file in inputs):
            raise forms.ValidationError("Choose the files again.")
        return inputs

    def api_body(self) -> dict[str, Any]:
        inputs = []
        for file in self.cleaned_data["inputs"]:
            inputs.append({key: value for key, value in file.items() if key in _API_INPUT_KEYS})
        return super().api_body() | {"inputs": inputs}


class CommandForm(ProgramForm):
    kind = "command"
    main_field_names = ("gpus", "time_seconds", "when")
    field_order = [
        "name",
        "host",
        "gpu_model",
        "min_gpu_memory_mib",
        "cpus",
        "memory_mib",
        "gpu_share_mib",
        "team",
        "workload",
        "work_units",
        "image",
        "setup",
        "install",
        "resumable",
        "standby",
        "right_size",
        "network",
        "datasets",
    ]

    command = ParsedField(
        split_command, shlex.join, required=True, example="python train.py", help_text="For pipes, use sh -c '…'."
    )
    workload = forms.CharField(required=False, help_text="Runs of one workload predict each other.")
    work_units = forms.FloatField(required=False, help_text="What run time grows with: steps, frames.")
    image = forms.CharField(label="Container image", required=False)
    setup = forms.CharField(label="Shell command to run before", required=False)
    install = forms.BooleanField(label="Install its requirements.txt or pyproject.toml", required=False)
    resumable = forms.BooleanField(label="It resumes from its saved work, so it may run in pieces", required=False)

    def __init__(self, request: HttpRequest, earlier_task: Task | None) -> None:
        super().__init__(request, earlier_task)
        for name in ("command", "setup"):
            text = "".join(self.initial.get(name) or "")  # A command is a list of words.
            if "\n" in text:  # A one-line field would drop the line breaks.
                self.fields[name].widget = forms.Textarea({"rows": 6, "spellcheck": "false"})

    def clean_setup(self) -> str:
        return str(self.cleaned_data["setup"]).replace("\r\n", "\n")


class TemplateForm(ProgramForm):
    kind = "template"
    main_field_names = ("when",)
    _PARAM_PREFIX = "param_"

    def __init__(self, request: HttpRequest, earlier_task: Task | None, template: Template) -> None:
        self.template = template
        self.template_name = template.name
        defaults = template.definition.defaults
        super().__init__(request, earlier_task, gpus=defaults.gpus or 1, cpus=defaults.cpus, network=defaults.network)
        for name, parameter in template.definition.params.items():
            self.fields[self._PARAM_PREFIX + name] = _parameter_field(name, parameter)

    def initial_from_task(self, task: Task) -> dict[str, Any]:
        initial = super().initial_from_task(task)
        for name, value in reruns.usable_params(task, self.template_name).items():
            parameter = self.template.definition.params[name]
            is_checkbox = parameter.type == "boolean"
            initial[self._PARAM_PREFIX + name] = parameter.parse(value) if is_checkbox else spell_value(value)
        return initial

    @property
    def param_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith(self._PARAM_PREFIX)]

    def clean(self) -> None:
        super().clean()
        sent_names = [name for name in self.data if name.startswith(self._PARAM_PREFIX)]
        if lost_names := [name.removeprefix(self._PARAM_PREFIX) for name in sent_names if name not in self.fields]:
            news = f"The template has been changed since you opened this page, and has no {' or '.join(lost_names)}."
            self.add_error(None, f"{news} Nothing is booked until you have seen its new fields.")

    @property
    def awaits_videos(self) -> bool:
        return self.template.definition.reads_videos and not self.cleaned_data.get("inputs")

    def api_body(self) -> dict[str, Any]:
        body = super().api_body()
        params = {}
        for field in self.param_fields:
            value = body.pop(field.name)
            # In a rerun, null removes the earlier value. Otherwise an empty parameter is left out.
            if value is not None or self.earlier_task:
                params[field.name.removeprefix(self._PARAM_PREFIX)] = value
        return body | {"template": self.template.name, "params": params}


def _parameter_field(name: str, parameter: Parameter) -> forms.Field:
    options: dict[str, Any] = {
        "label": parameter.label or name,
        "help_text": parameter.help,
        "initial": parameter.default,
    }
    if parameter.type == "boolean":
        return forms.BooleanField(required=False, **options)
    if parameter.type == "choice":
        choices = [(choice, choice) for choice in parameter.choices]
        if parameter.default is None:
            choices.insert(0, ("", ""))
        return forms.ChoiceField(choices=choices, required=parameter.is_required, **options)
    return ParsedField(parameter.parse, spell_value, required=parameter.is_required, **options)
