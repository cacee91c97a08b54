"""What all forms share. A form only translates: the API's serializers and the services do the checking."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.forms.utils import flatatt
from django.http import HttpRequest, QueryDict
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from rest_framework import exceptions

from gputide.core.errors import GputideError, InputError
from gputide.core.units import parse_duration, parse_size, spell_duration, spell_size
from reservations.api.problems import field_errors
from reservations.services.base.errors import Refused
from reservations.web.filters import in_words


class QuickSelect(forms.Select):
    """Django's renders two templates for each option, which with hundreds of hosts is most of a page's time."""

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        chosen = self.format_value(value) or []
        options = ((key, " selected" * (str(key) in chosen), label) for key, label in self.choices)
        html = format_html_join("", '<option value="{}"{}>{}</option>', options)
        return format_html('<select name="{}"{}>{}</select>', name, flatatt(self.build_attrs(self.attrs, attrs)), html)


class Form(forms.Form):
    @contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """Put a refusal beside the field that it is about, and carry on after the block."""
        try:
            yield
        except exceptions.ValidationError as error:
            for name, reasons in field_errors(error.detail).items():
                self._refuse(name, " ".join(reasons))
        except Refused as error:
            self._refuse(error.field, in_words(error.message))
        except InputError as error:
            self._refuse("", str(error))

    def offer(self, name: str, choices: Iterable[tuple[Any, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        if type(field.widget) is forms.Select:
            field.widget = QuickSelect(field.widget.attrs)
        field.choices = list(choices)

    def _refuse(self, name: str, message: str) -> None:
        self.add_error(name if name in self.fields else None, message)


class ParsedField(forms.CharField):
    """Text in one of the CLI's spellings. `spell` writes an initial value so that `parse` reads it back."""

    def __init__(
        self,
        parse: Callable[[str], Any],
        spell: Callable[[Any], str] = str,
        *,
        example: str = "",
        required: bool = False,
        **options: Any,
    ) -> None:
        options.setdefault("widget", forms.TextInput({"placeholder": example, "spellcheck": "false"}))
        super().__init__(required=required, **options)
        self._parse, self._spell = parse, spell

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self._spell(value)

    def has_changed(self, initial: Any, data: Any) -> bool:
        return super().has_changed(self.prepare_value(initial), data)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return self._parse(text) if text else None
        except InputError as error:
            raise forms.ValidationError(str(error)) from None


def duration_field(**options: Any) -> ParsedField:
    return ParsedField(parse_duration, spell_duration, **options)


def size_field(**options: Any) -> ParsedField:
    return ParsedField(parse_size, spell_size, **options)


class MomentField(forms.DateTimeField):
    """In the viewer's zone."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str) and value and not value.startswith("20"):
            raise forms.ValidationError("Give a date in this century, with a time.")
        return super().to_python(value)


def search_field(hint: str) -> forms.CharField:
    return forms.CharField(
        required=False, max_length=200, widget=forms.SearchInput({"placeholder": hint, "aria-label": "Search"})
    )


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


@contextmanager
def telling(request: HttpRequest, success: str = "") -> Iterator[None]:
    """For a button with no form to show a refusal in. The next page says how it went."""
    try:
        yield
    except Refused as refusal:
        messages.error(request, in_words(refusal.message))
    except GputideError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, success)
