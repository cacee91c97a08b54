"""Filling in a task's fields from a template, and storing the templates that a site adds."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
from django.core.files.base import ContentFile
from django.db import transaction

from gputide.core.errors import InputError, shown
from gputide.core.limits import MAX_LABEL
from gputide.templates import definitions
from gputide.templates.definitions import Definition, Template, Value
from reservations.messages import AuditMessage
from reservations.models import Input, SiteTemplate, User
from reservations.services.base import events, permissions
from reservations.services.base.errors import Invalid
from reservations.services.files import uploads
from reservations.services.tasks import model_hub, video_inputs

_shipped_templates = cache(definitions.shipped)

_PROGRAM_FIELDS = ("command", "image", "install", "install_from", "python")
_PREDICTOR_FIELDS = ("workload", "variant", "work_units")


class FilledIn(NamedTuple):
    """A request after its template has been applied."""

    fields: dict[str, Any]
    inputs: Sequence[Input]
    notes: Sequence[str]


def available() -> dict[str, Template]:
    """Return all templates by name, in order. A site's own template replaces a shipped one of the same name."""
    site_templates = {site_template.name: site_template.template for site_template in SiteTemplate.objects.all()}
    templates = _shipped_templates() | site_templates
    return dict(sorted(templates.items()))


def fill_in(user: User, inputs: Sequence[Input], asked: Mapping[str, Any]) -> FilledIn:
    """Apply the template that the borrower's fields in `asked` name. The caller has checked the inputs."""
    template = _find_template(asked["template"])
    definition = template.definition
    _refuse_fields_that_templates_set(asked)
    values = _read_parameters(definition, asked)
    models = {name: str(value) for name, value in values.items() if definition.params[name].type == "model"}

    facts: dict[str, float] = {}
    notes: list[str] = []
    if definition.reads_videos:
        facts, notes = video_inputs.describe(inputs)
    has_run_before = user.tasks.filter(program__template=template.name, attempt__gt=0).exists()
    needs_installing = bool(definition.requirements or models or definition.image)
    is_first_install = needs_installing and not has_run_before
    if is_first_install:
        notes.append("The host installs its software first, which can take several minutes this once.")

    script_path = f".gputide/{template.name}"
    values_and_facts = values | facts
    template_fields = {
        "is_first_install": is_first_install,
        "workload": template.name,
        "variant": str(values.get(definition.variant, ""))[:MAX_LABEL],
        "work_units": definition.work(values_and_facts),
        "command": definition.command_for(values, script_path),
        "image": definition.image,
        "install": bool(definition.requirements),
        "requirements": definition.requirements,
        "hub_models": sorted({*models.values(), *asked.get("hub_models", [])}),
        "params": _predictor_features(definition, values_and_facts) | _look_up_model_sizes(definition, models),
    }
    if template.script:
        script = uploads.store(user, ContentFile(template.script.encode()), is_counted=False)
        inputs = [*inputs, Input(upload=script, path=script_path)]
    fields = _default_fields(definition, asked) | dict(asked) | template_fields
    return FilledIn(fields, inputs, notes)


def _find_template(name: str) -> Template:
    templates = available()
    if name not in templates:
        raise Invalid("template", f"There is no template {shown(name)}. There are: {', '.join(templates)}.")
    return templates[name]


def _refuse_fields_that_templates_set(asked: Mapping[str, Any]) -> None:
    for name in _PROGRAM_FIELDS:
        if asked.get(name):
            raise Invalid(name, f"A template brings its own program. Give template or {name}, not both.")
    for name in _PREDICTOR_FIELDS:
        if asked.get(name):
            raise Invalid(name, "A template describes its own tasks, since everyone's predictions rest on them.")


def _read_parameters(definition: Definition, asked: Mapping[str, Any]) -> dict[str, Value]:
    try:
        return definition.values(asked.get("params", {}))
    except InputError as error:
        raise Invalid("params", str(error)) from None


def _default_fields(definition: Definition, asked: Mapping[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = msgspec.to_builtins(definition.defaults)
    if asked.get("start_at"):
        defaults["resumable"] = False  # A resumable task cannot have an exact time.
    return defaults


def _predictor_features(definition: Definition, values: Mapping[str, Value]) -> dict[str, float | str]:
    """Return what the predictor is told besides the variant and the work units. Free text is left out."""
    work_factors = [name for name, _ in definition.factors]
    features: dict[str, float | str] = {}
    # It is worth knowing that a factor of the work was left for the program to choose.
    for name in work_factors:
        if name in definition.params and name not in values:
            features[name] = "unset"
    for name, value in values.items():
        is_text = name in definition.params and definition.params[name].type == "text"
        if is_text or name in work_factors or name == definition.variant:
            continue
        features[name] = str(value).lower() if isinstance(value, bool) else value
    return features


def _look_up_model_sizes(definition: Definition, models: Mapping[str, str]) -> dict[str, float]:
    """Return the models' sizes as features for the predictor. Refuse a model that is missing or of the wrong kind."""
    sizes = {}
    for name, model in models.items():
        listing = model_hub.look_up(model)
        wanted_tag = definition.params[name].task
        if not listing.exists:
            raise Invalid("params", f"{name}: The hub has no public model {shown(model)}.")
        if wanted_tag and listing.pipeline_tag not in (None, wanted_tag):
            raise Invalid("params", f"{name}: {shown(model)} is for {listing.pipeline_tag}, and not for {wanted_tag}.")
        if listing.million_parameters:
            sizes[f"{name}_params_m"] = listing.million_parameters
    return sizes


@transaction.atomic
def save(actor: User, template: SiteTemplate) -> None:
    """Store one of the site's own templates, which the caller has validated."""
    permissions.require_admin(actor, "write a template")
    template.save()
    events.audit(actor, "template_saved", AuditMessage.TEMPLATE_SAVED(template=str(template)))


@transaction.atomic
def delete(actor: User, template: SiteTemplate) -> None:
    permissions.require_admin(actor, "delete a template")
    events.audit(actor, "template_deleted", AuditMessage.TEMPLATE_DELETED(template=str(template)))
    template.delete()
