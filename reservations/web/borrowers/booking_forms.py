"""The three things that one can book: a command, a template and a hold. Each form makes the API's body."""

import re
import shlex
from typing import Any

from django import forms
from django.http import HttpRequest

from gputide.core.errors import InputError
from gputide.templates.definitions import Parameter, Template
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.task_body import TaskBodySerializer
from reservations.models import Task
from reservations.services.hosts import host_search
from reservations.services.people import directory
from reservations.services.planning import right_sizing
from reservations.services.tasks import drafts, reruns
from reservations.web.forms import Form, MomentField, ParsedField, duration_field, posted, size_field

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"\A\s*\w+=|[|&;<>`]+|\$\(")
_FROM_A_LINK = ("host", "gpus", "gpu_model", "when", "moment", "time_seconds")
_ASAP, _EXACTLY = ("", "As soon as possible"), ("start_at", "Exactly at")


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line.replace("\r\n", "\n"))
    except ValueError:
        raise InputError("A quotation mark is not closed, or the line ends in a backslash.") from None
    if found := _SHELL_SYNTAX.search(_QUOTED.sub("_", line)):
        raise InputError(f"No shell reads this line, so {found[0].strip()} would do nothing. Write it as sh -c '…'.")
    return words


class BookingForm(Form):
    """With `earlier`, it books that task again, and keeps whatever it has no field for."""

    kind: str
    FIRST: tuple[str, ...]

    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1)
    time_seconds = duration_field(label="Time", example="predicted, or such as 2h30m")
    when = forms.ChoiceField(
        required=False, choices=[_ASAP, ("not_before", "Not before"), _EXACTLY, ("deadline", "Done by")]
    )
    moment = MomentField(label="Date and time", required=False)
    name = forms.CharField(required=False)
    host = forms.ChoiceField(required=False)
    gpu_model = forms.CharField(
        label="GPU model", required=False, widget=forms.TextInput({"placeholder": "any", "list": "gpu-models"})
    )
    min_gpu_memory_mib = size_field(label="GPU memory", example="any, or such as 24G")
    cpus = forms.IntegerField(label="CPUs", required=False, widget=forms.NumberInput({"placeholder": "1"}))
    memory_mib = size_field(label="Memory", example="such as 32G")
    team = forms.ChoiceField(label="Team whose quota it counts in", required=False)

    def __init__(self, request: HttpRequest, earlier: Task | None, **defaults: Any) -> None:
        self.request, self.earlier, user = request, earlier, user_of(request)
        linked = {name: request.GET[name] for name in _FROM_A_LINK if name in request.GET}
        super().__init__(
            posted(request), initial=defaults | (self.as_before(earlier.origin) if earlier else {}) | linked
        )
        self.offer("host", [("", "Any"), *host_search.ids_and_names(access.hosts(user))])
        teams = [(name, name) for name in directory.team_names(user)]
        self.offer("team", [("", "Your first"), *teams])
        if len(teams) < 2:
            del self.fields["team"]

    def as_before(self, task: Task) -> dict[str, Any]:
        asked = {
            name: value for name, value in task.program.asked.items() if name in self.base_fields and value is not None
        }
        return asked | {"host": task.resources.only_host_id}

    @property
    def first(self) -> list[forms.BoundField]:
        return [self[name] for name in self.FIRST]

    @property
    def folded(self) -> list[forms.BoundField]:
        shown = {"command", "moment", *self.FIRST}
        return [field for field in self.visible_fields() if field.name not in shown and field.name in self.base_fields]

    @property
    def is_unfolded(self) -> bool:
        return any(field.errors for field in self.folded)

    def clean(self) -> None:
        if self.cleaned_data.get("when") and not self.cleaned_data.get("moment") and "moment" not in self.errors:
            self.add_error("moment", "Choose a date and time.")

    def body(self) -> dict[str, Any]:
        """What is empty is null."""
        body: dict[str, Any] = {name: None if value in ("", []) else value for name, value in self.cleaned_data.items()}
        when, moment = body.pop("when"), body.pop("moment")
        return body | ({when: moment.isoformat()} if when else {})

    def draft(self) -> drafts.Draft:
        body = reruns.body(self.earlier, self.body()) if self.earlier else self.body()
        draft = drafts.draft(user_of(self.request), **validated(TaskBodySerializer, body, self.request))
        return reruns.link(self.earlier, draft) if self.earlier else draft

    def _refuse(self, name: str, message: str) -> None:
        super()._refuse("moment" if name in ("start_at", "not_before", "deadline") else name, message)


class HoldForm(BookingForm):
    kind, FIRST = "hold", ("gpus", "time_seconds", "host", "when")

    time_seconds = duration_field(label="Time", required=True, initial="4h", example="such as 4h")
    when = forms.ChoiceField(required=False, choices=[_ASAP, _EXACTLY])

    def body(self) -> dict[str, Any]:
        return super().body() | {"hold": True}


class ProgramForm(BookingForm):
    # What booking.js has sent: the API's inputs, each with what it shows of them.
    inputs = forms.JSONField(required=False, widget=forms.HiddenInput)
    gpu_share_mib = size_field(label="Share of a GPU", example="a whole one, or such as 6G")
    network = forms.BooleanField(label="It needs a network", required=False)
    right_size = forms.BooleanField(label="Take fewer CPUs or less memory, where that is as fast", required=False)
    standby = forms.BooleanField(label="On standby: in idle time, with no promise and no quota", required=False)
    datasets = forms.MultipleChoiceField(
        label="Data sets, in /data", required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, request: HttpRequest, earlier: Task | None, **defaults: Any) -> None:
        user = user_of(request)
        super().__init__(request, earlier, right_size=right_sizing.is_automatic(user), **defaults)
        names = [row.name if row.user == user else f"{row.user}/{row.name}" for row in access.datasets(user)]
        self.offer("datasets", [(name, name) for name in sorted({*names, *self.initial.get("datasets", ())})])
        if not (names or self.initial.get("datasets")):
            del self.fields["datasets"]

    def clean_inputs(self) -> list[dict[str, Any]]:
        inputs = self.cleaned_data["inputs"] or []
        if not (isinstance(inputs, list) and all(isinstance(item, dict) for item in inputs)):
            raise forms.ValidationError("Choose the files again.")
        return inputs

    def body(self) -> dict[str, Any]:
        inputs = [
            {key: value for key, value in item.items() if key in ("upload", "path", "unpack")}
            for item in self.cleaned_data["inputs"]
        ]
        return super().body() | {"inputs": inputs}


class CommandForm(ProgramForm):
    kind, FIRST = "command", ("gpus", "time_seconds", "when")
    field_order = ["name", "host", "gpu_model", "min_gpu_memory_mib", "cpus", "memory_mib", "gpu_share_mib", "team"]
    field_order += ["workload", "work_units", "image", "setup", "install", "resumable", "standby", "right_size"]
    field_order += ["network", "datasets"]

    command = ParsedField(
        _words, shlex.join, required=True, example="python train.py", help_text="For pipes, use sh -c '…'."
    )
    workload = forms.CharField(required=False, help_text="Runs of one workload predict each other.")
    work_units = forms.FloatField(required=False, help_text="What run time grows with: steps, frames.")
    image = forms.CharField(label="Container image", required=False)
    setup = forms.CharField(label="Shell command to run before", required=False)
    install = forms.BooleanField(label="Install its requirements.txt or pyproject.toml", required=False)
    resumable = forms.BooleanField(label="It resumes from its saved work, so it may run in pieces", required=False)

    def __init__(self, request: HttpRequest, earlier: Task | None) -> None:
        super().__init__(request, earlier)
        for name in ("command", "setup"):
            if "\n" in "".join(self.initial.get(name) or ()):  # which a one-line field would drop
                self.fields[name].widget = forms.Textarea({"rows": 6, "spellcheck": "false"})

    def clean_setup(self) -> str:
        return str(self.cleaned_data["setup"]).replace("\r\n", "\n")


class TemplateForm(ProgramForm):
    kind, FIRST = "template", ("when",)
    _PREFIX = "param_"

    def __init__(self, request: HttpRequest, earlier: Task | None, template: Template) -> None:
        self.template, defaults = template, template.definition.defaults
        super().__init__(request, earlier, gpus=defaults.gpus or 1, cpus=defaults.cpus, network=defaults.network)
        for name, parameter in template.definition.params.items():
            self.fields[self._PREFIX + name] = _field(name, parameter)

    def as_before(self, task: Task) -> dict[str, Any]:
        known, asked = self.template.definition.params, task.program.asked.get("params") or {}
        values = {name: str(asked[name]) for name in asked.keys() & known}
        truths = {name: known[name].parse(asked[name]) for name in values if known[name].type == "boolean"}
        return super().as_before(task) | {self._PREFIX + name: value for name, value in (values | truths).items()}

    @property
    def params(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith(self._PREFIX)]

    @property
    def awaits_videos(self) -> bool:
        return self.template.definition.reads_videos and not self.cleaned_data.get("inputs")

    def body(self) -> dict[str, Any]:
        body = super().body()
        params = {field.name.removeprefix(self._PREFIX): body.pop(field.name) for field in self.params}
        if not self.earlier:  # where null takes the earlier value away
            params = {name: value for name, value in params.items() if value is not None}
        return body | {"template": self.template.name, "params": params}


def _field(name: str, parameter: Parameter) -> forms.Field:
    options: dict[str, Any] = {
        "label": parameter.label or name,
        "help_text": parameter.help,
        "initial": parameter.default,
    }
    if parameter.type == "boolean":
        return forms.BooleanField(required=False, **options)
    if parameter.type == "choice":
        choices = [(choice, choice) for choice in [*[""] * (parameter.default is None), *parameter.choices]]
        return forms.ChoiceField(choices=choices, required=parameter.is_required, **options)
    return ParsedField(parameter.parse, required=parameter.is_required, **options)
