"""Keeping a form that was left open from undoing what has been changed since."""

import hashlib
import json
from typing import Any

from django import forms
from django.utils.safestring import mark_safe

_STALE_MESSAGE = mark_safe(
    "<span>This was changed after you opened the page, so nothing was saved. "
    '<a href="">Open it again</a> to see how it is now.</span>'
)


class _VersionField(forms.CharField):
    widget = forms.HiddenInput

    def has_changed(self, initial: Any, data: Any) -> bool:
        return False


class EditForm(forms.Form):
    """A form that edits something stored. It is refused if that is no longer as the page showed it."""

    version = _VersionField(required=False)

    def shown_values(self) -> object:
        return self.initial

    def get_initial_for_field(self, field: forms.Field, field_name: str) -> Any:
        if field_name == "version":
            return self._present_version()
        return super().get_initial_for_field(field, field_name)

    def clean(self) -> Any:
        shown_version = self.cleaned_data.pop("version", "")
        if shown_version and shown_version != self._present_version():
            raise forms.ValidationError(_STALE_MESSAGE)
        return super().clean()

    def _present_version(self) -> str:
        text = json.dumps(self.shown_values(), sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()
