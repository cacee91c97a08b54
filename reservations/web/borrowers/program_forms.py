"""The forms that book a command and a template."""

import shlex
from typing import Any

from django import forms
from django.http import HttpRequest

from gputide.templates.definitions import Parameter, Template
from gputide.templates.parameters import spell_value
from reservations import access
from reservations.api.authentication import user_of
from reservations.models import Task
from reservations.services.planning import right_sizing
from reservations.services.tasks import reruns
from reservations.web.borrowers.booking_forms import BookingForm
from reservations.web.borrowers.typed_commands import split_command
from reservations.web.forms import ParsedField, size_field

_API_INPUT_KEYS = ("upload", "path", "unpack")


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
        "check",
        "resumable",
        "never_pause",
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
    install = forms.BooleanField(label="Install what it declares, as in requirements.txt or uv.lock", required=False)
    check = forms.BooleanField(label="Only try it now, for one minute", required=False)
    resumable = forms.BooleanField(label="It resumes from its saved work, so it may run in pieces", required=False)
    never_pause = forms.BooleanField(label="Never pause it, since it cannot bear a gap of hours", required=False)

    def __init__(self, request: HttpRequest, earlier_task: Task | None) -> None:
        super().__init__(request, earlier_task)
        for name in ("command", "setup"):
            text = "".join(self.initial.get(name) or "")  # A command is a list of words.
            if "\n" in text:  # A one-line field would drop the line breaks.
                self.fields[name].widget = forms.Textarea({"rows": 6, "spellcheck": "false"})

    def clean_setup(self) -> str:
        return str(self.cleaned_data["setup"]).replace("\r\n", "\n")

    def initial_from_task(self, task: Task) -> dict[str, Any]:
        return super().initial_from_task(task) | {"never_pause": not task.timing.allows_pause}

    def api_body(self) -> dict[str, Any]:
        body = super().api_body()
        body["pause"] = False if body.pop("never_pause") else None
        return body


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
