"""What all forms share. A form only translates its fields, and the API's serializers and the services check them."""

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

MAX_SEARCH_LENGTH = 200


class QuickSelect(forms.Select):
    """A select that renders quickly.

    Django's own renders two templates for each option. With hundreds of hosts, that is most of a page's time.
    """

    def render(self, name: str, value: Any, attrs: dict[str, Any] | None = None, renderer: Any = None) -> SafeString:
        chosen_keys = self.format_value(value) or []
        options = ((key, " selected" if str(key) in chosen_keys else "", label) for key, label in self.choices)
        options_html = format_html_join("", '<option value="{}"{}>{}</option>', options)
        attributes = flatatt(self.build_attrs(self.attrs, attrs))
        return format_html('<select name="{}"{}>{}</select>', name, attributes, options_html)


class Form(forms.Form):
    @contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """Put a refusal beside the field that it is about, and carry on after the block."""
        try:
            yield
        except exceptions.ValidationError as error:
            for name, reasons in field_errors(error.detail).items():
                self._show_refusal(name, " ".join(reasons))
        except Refused as error:
            self._show_refusal(error.field, in_words(error.message))
        except InputError as error:
            self._show_refusal("", str(error))

    def set_choices(self, name: str, choices: Iterable[tuple[Any, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        if type(field.widget) is forms.Select:
            field.widget = QuickSelect(field.widget.attrs)
        field.choices = list(choices)

    def _show_refusal(self, name: str, message: str) -> None:
        """Put a message beside a field, or above the form if it has no such field."""
        self.add_error(name if name in self.fields else None, message)


class ParsedField(forms.CharField):
    """A text field for a value that is written as on the command line, such as `2h30m`.

    `spell` writes an initial value in such a way that `parse` reads it back. `if_empty` says what an empty field
    means, such as `all`. People type those words too, with the same result.
    """

    def __init__(
        self,
        parse: Callable[[str], Any],
        spell: Callable[[Any], str] = str,
        *,
        example: str = "",
        if_empty: str = "",
        required: bool = False,
        **options: Any,
    ) -> None:
        placeholder = f"{if_empty}, or such as {example}" if if_empty else example
        options.setdefault("widget", forms.TextInput({"placeholder": placeholder, "spellcheck": "false"}))
        super().__init__(required=required, **options)
        self._parse = parse
        self._spell = spell
        self._if_empty = if_empty

    def to_python(self, value: Any) -> str | None:
        text = super().to_python(value)
        return "" if text and text.lower() == self._if_empty else text

    def prepare_value(self, value: Any) -> Any:
        if value is None or isinstance(value, str):
            return value
        return self._spell(value)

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


def count_field(**options: Any) -> ParsedField:
    return ParsedField(forms.IntegerField().clean, **options)


def size_field(**options: Any) -> ParsedField:
    return ParsedField(parse_size, spell_size, **options)


class MomentField(forms.DateTimeField):
    """A date and a time in the viewer's zone."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str) and value and not value.startswith("20"):
            raise forms.ValidationError("Give a date in this century, with a time.")
        return super().to_python(value)


def search_field(hint: str) -> forms.CharField:
    widget = forms.SearchInput({"placeholder": hint, "aria-label": "Search"})
    return forms.CharField(required=False, max_length=MAX_SEARCH_LENGTH, widget=widget)


def posted(request: HttpRequest) -> QueryDict | None:
    """Return the data to bind a form to: that of a POST, even if it is empty, and otherwise None."""
    return request.POST if request.method == "POST" else None


@contextmanager
def showing_outcome(request: HttpRequest, success: str = "") -> Iterator[None]:
    """Say on the next page how the block went. This is for a button that has no form to show a refusal in."""
    try:
        yield
    except Refused as refusal:
        messages.error(request, in_words(refusal.message))
    except GputideError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, success)
