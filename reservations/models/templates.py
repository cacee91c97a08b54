"""Task templates that admins write."""

from django.core.exceptions import ValidationError
from django.db import models

from gputide.core.errors import InputError
from gputide.templates import definitions


class SiteTemplate(models.Model):
    """A template that an admin has written. It takes the place of a shipped one with the same name."""

    name = models.SlugField(unique=True, help_text="What borrowers type after --template.")
    definition = models.TextField(help_text="TOML. docs/borrowers/templates.md lists what it may have.")
    script = models.TextField(blank=True, help_text="Optional. The command names it as {script}.")

    def __str__(self) -> str:
        return self.name

    @property
    def template(self) -> definitions.Template:
        definition = definitions.parse(self.definition, has_script=bool(self.script))
        return definitions.Template(self.name, definition, self.script.replace("\r\n", "\n"))

    def clean(self) -> None:
        try:
            definitions.parse(self.definition, has_script=bool(self.script))
        except InputError as error:
            raise ValidationError({"definition": str(error)}) from None
