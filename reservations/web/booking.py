"""The booking page and its quote."""

import shlex
from typing import Any
from urllib.parse import parse_qsl, urlencode

from django import forms
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from gputide.core import archives
from gputide.core.errors import InputError
from gputide.core.units import parse_duration, parse_size
from gputide.templates.definitions import Parameter, Template
from reservations import access
from reservations.api.authentication import user_of
from reservations.api.fields import validated
from reservations.api.task_body import TaskBodySerializer
from reservations.services import drafts, quotes, tasks, templates, uploads
from reservations.web.forms import Form, ParsedField, local_time_input

_SHELL_OPERATORS = ("|", "||", "&&", "&", ";", ">", ">>", "<", "2>&1")


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError:
        raise InputError("A quotation mark is not closed, or the line ends in a backslash.") from None
    if operator := next((word for word in words if word in _SHELL_OPERATORS and f" {word} " in f"{line} "), None):
        raise InputError(f"No shell reads this line, so {operator} would do nothing. Write it as sh -c '…'.")
    return words


class BookingForm(Form):
    ADVANCED: tuple[str, ...] = (
        "name",
        "gpu_model",
        "min_gpu_memory_mib",
        "gpu_share_mib",
        "cpus",
        "memory_mib",
        "host",
        "workload",
        "work_units",
    )

    command = ParsedField(_words, required=True, example="python train.py", help_text="For pipes, use sh -c '…'.")
    gpus = forms.IntegerField(label="GPUs", initial=1, min_value=1)
    time_seconds = ParsedField(parse_duration, label="Time", example="predicted", help_text="Such as 2h30m.")
    when = forms.ChoiceField(
        required=False,
        choices=[
            ("", "As soon as possible"),
            ("not_before", "Not before"),
            ("start_at", "Exactly at"),
            ("deadline", "Done by"),
        ],
    )
    moment = forms.DateTimeField(label="Date and time", required=False, widget=local_time_input())
    name = forms.CharField(required=False)
    gpu_model = forms.CharField(label="GPU model", required=False, widget=forms.TextInput({"placeholder": "any"}))
    min_gpu_memory_mib = ParsedField(parse_size, label="GPU memory", example="any, or such as 24G")
    gpu_share_mib = ParsedField(parse_size, label="Share of a GPU", example="a whole one, or such as 6G")
    cpus = forms.IntegerField(label="CPUs", required=False, widget=forms.NumberInput({"placeholder": "1"}))
    memory_mib = ParsedField(parse_size, label="Memory", example="the GPUs' share, or such as 32G")
    host = forms.ChoiceField(required=False)
    workload = forms.CharField(required=False, help_text="Runs of one workload predict each other.")
    work_units = forms.FloatField(required=False, help_text="What run time grows with: steps, frames.")
    network = forms.BooleanField(label="It needs a network", required=False)
    install = forms.BooleanField(
        label="Install its requirements.txt, or its pyproject.toml's dependencies", required=False
    )
    resumable = forms.BooleanField(
        label="Resumable: it goes on from its saved work, so it may run in pieces", required=False
    )
    # Files sent with a booking that was refused, so that they need not be chosen again.
    kept = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.POST.copy() if request.method == "POST" else None)
        self.request = request
        hosts = access.hosts(user_of(request)).order_by("name").values_list("pk", "name")
        self.fields["host"].choices = [("", "Any"), *hosts]  # type: ignore[attr-defined]

    @property
    def advanced(self) -> list[forms.BoundField]:
        return [self[name] for name in self.ADVANCED if name in self.fields]

    @property
    def files_by_name(self) -> dict[str, str]:
        """Upload ids."""
        return dict(parse_qsl(self.data.get("kept", "")))

    def keep_files(self) -> None:
        """Newly chosen files replace those kept."""
        if files := self.request.FILES.getlist("files"):
            kept = {str(file.name): uploads.store(user_of(self.request), file).pk for file in files}
            if len(kept) < len(files):
                raise InputError("Two of the files have the same name. To send folders, put them in a zip or tar.")
            self.data["kept"] = urlencode(kept)  # type: ignore[index]

    def clean(self) -> None:
        if self.cleaned_data.get("when") and not self.cleaned_data.get("moment") and "moment" not in self.errors:
            self.add_error("moment", "Choose a date and time.")

    def body(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value not in (None, "")}

    def draft(self) -> drafts.Draft:
        body = self.body()
        when, moment = body.pop("when", None), body.pop("moment", None)
        if when:
            body[when] = moment.isoformat()
        body.pop("kept", None)
        body["inputs"] = [_input(upload_id, name) for name, upload_id in self.files_by_name.items()]
        return drafts.draft(user_of(self.request), **validated(TaskBodySerializer, body, self.request))


class TemplateForm(BookingForm):
    """A template's parameters take the place of the command, and of all that describes it."""

    ADVANCED = ("gpus", "time_seconds", *BookingForm.ADVANCED)
    _PREFIX = "param_"

    def __init__(self, request: HttpRequest, template: Template) -> None:
        super().__init__(request)
        self.template, defaults = template, template.definition.defaults
        for name in ("command", "install", "resumable", "workload", "work_units"):
            del self.fields[name]
        self.initial = {"gpus": defaults.gpus or 1, "cpus": defaults.cpus, "network": defaults.network}
        for name, parameter in template.definition.params.items():
            self.fields[self._PREFIX + name] = _field(name, parameter)

    @property
    def params(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith(self._PREFIX)]

    @property
    def awaits_videos(self) -> bool:
        return self.template.definition.reads_videos and not self.files_by_name

    def body(self) -> dict[str, Any]:
        body = super().body()
        params = {
            name.removeprefix(self._PREFIX): body.pop(name) for name in list(body) if name.startswith(self._PREFIX)
        }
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


def _form(request: HttpRequest) -> BookingForm:
    if not (name := request.GET.get("template")):
        return BookingForm(request)
    if (template := templates.available().get(name)) is None:
        raise Http404
    return TemplateForm(request, template)


def _input(upload_id: str, name: str) -> dict[str, Any]:
    unpack = name.lower().endswith(archives.SUFFIXES)
    return {"upload": upload_id, "path": "." if unpack else name, "unpack": unpack}


@login_required
def book(request: HttpRequest) -> HttpResponse:
    form = _form(request)
    if form.is_bound:
        with form.showing_refusals():
            form.keep_files()
            # The quote depends on what is in the videos, so it is shown before they are booked.
            only_sends = isinstance(form, TemplateForm) and form.template.definition.reads_videos and request.FILES
            if form.is_valid() and not only_sends:
                return redirect("task", tasks.submit(form.draft()).pk)
    return render(request, "web/book.html", {"form": form, "templates": templates.available().values()})


@login_required
@require_POST
def quote(request: HttpRequest) -> HttpResponse:
    form, found = _form(request), {}
    if form.is_valid():
        with form.showing_refusals():
            draft = form.draft()
            found = {"quote": quotes.quote(draft.task), "notes": draft.notes}
    return render(request, "web/parts/quote.html", {"form": form, **found})
