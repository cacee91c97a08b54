"""What all forms share. A form only translates: the API's serializers and the services do the checking."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from rest_framework import exceptions

from gputide.core.errors import InputError
from reservations.api.problems import field_errors
from reservations.services.errors import Refused


class Form(forms.Form):
    @contextmanager
    def showing_refusals(self) -> Iterator[None]:
        """Put a refusal beside the field that it is about, and carry on after the block."""
        try:
            yield
        except exceptions.ValidationError as error:
            for name, messages in field_errors(error.detail).items():
                self._refuse(name, " ".join(messages))
        except Refused as error:
            self._refuse(error.field, str(error))
        except InputError as error:
            self._refuse("", str(error))

    def _refuse(self, name: str, message: str) -> None:
        self.add_error(name if name in self.fields else None, message)


class ParsedField(forms.CharField):
    """Text in one of the CLI's spellings, such as `2h30m` or `24G`."""

    def __init__(
        self, parse: Callable[[str], Any], *, example: str = "", required: bool = False, **options: Any
    ) -> None:
        super().__init__(required=required, widget=forms.TextInput({"placeholder": example}), **options)
        self._parse = parse

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return self._parse(text) if text else None
        except InputError as error:
            raise forms.ValidationError(str(error)) from None


def local_time_input() -> forms.DateTimeInput:
    return forms.DateTimeInput({"type": "datetime-local"})
