"""Making a task from a template."""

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

_shipped = cache(definitions.shipped)


class Filled(NamedTuple):
    fields: dict[str, Any]
    """Of a task."""
    inputs: Sequence[Input]
    notes: Sequence[str]


def available() -> dict[str, Template]:
    own = {row.name: row.template for row in SiteTemplate.objects.all()}
    return dict(sorted((_shipped() | own).items()))


def fill(user: User, inputs: Sequence[Input], asked: Mapping[str, Any]) -> Filled:
    """`asked` has the borrower's own fields, and `inputs` have been checked."""
    templates = available()
    if (template := templates.get(asked["template"])) is None:
        raise Invalid(
            "template", f"There is no template {shown(asked['template'])}. There are: {', '.join(templates)}."
        )
    definition, script = template.definition, f".gputide/{template.name}"
    if brought := next((name for name in ("command", "image", "install") if asked.get(name)), None):
        raise Invalid(brought, f"A template brings its own program. Give template or {brought}, not both.")
    if described_by := next((name for name in ("workload", "variant", "work_units") if asked.get(name)), None):
        raise Invalid(described_by, "A template describes its own tasks, since everyone's predictions rest on them.")
    try:
        values = definition.values(asked.get("params", {}))
    except InputError as error:
        raise Invalid("params", str(error)) from None
    models = {name: str(value) for name, value in values.items() if definition.params[name].type == "model"}
    facts, notes = video_inputs.survey(inputs) if definition.reads_videos else ({}, [])
    defaults = msgspec.to_builtins(definition.defaults) | ({"resumable": False} if asked.get("start_at") else {})
    has_run = user.tasks.filter(program__template=template.name, attempt__gt=0).exists()
    if is_first := bool(definition.requirements or models or definition.image) and not has_run:
        notes.append("The host installs its software first, which can take several minutes this once.")
    own = {
        "is_first_install": is_first,
        "workload": template.name,
        "variant": str(values.get(definition.variant, ""))[:MAX_LABEL],
        "work_units": definition.work(values | facts),
        "command": definition.command_for(values, script),
        "image": definition.image,
        "install": bool(definition.requirements),
        "requirements": definition.requirements,
        "hub_models": sorted(set(models.values())),
        "params": _features(definition, values | facts) | _model_sizes(definition, models),
    }
    if template.script:
        inputs = [
            *inputs,
            Input(upload=uploads.store(user, ContentFile(template.script.encode()), is_counted=False), path=script),
        ]
    return Filled(defaults | {**asked} | own, inputs, notes)


def _features(definition: Definition, known: Mapping[str, Value]) -> dict[str, float | str]:
    """What else the predictor is told. That a factor of the work was left to the program is worth knowing too."""
    factors = [name for name, _ in definition.factors]
    features: dict[str, float | str] = {name: "unset" for name in factors if name in definition.params.keys() - known}
    for name, value in known.items():
        is_text = name in definition.params and definition.params[name].type == "text"
        if not (is_text or name in factors or name == definition.variant):
            features[name] = str(value).lower() if isinstance(value, bool) else value
    return features


def _model_sizes(definition: Definition, models: Mapping[str, str]) -> dict[str, float]:
    sizes = {}
    for name, model in models.items():
        listing, task = model_hub.listing(model), definition.params[name].task
        if not listing.exists:
            raise Invalid("params", f"{name}: The hub has no public model {shown(model)}.")
        if task and listing.pipeline_tag not in (None, task):
            raise Invalid("params", f"{name}: {shown(model)} is for {listing.pipeline_tag}, and not for {task}.")
        if listing.million_parameters:
            sizes[f"{name}_params_m"] = listing.million_parameters
    return sizes


@transaction.atomic
def save(actor: User, template: SiteTemplate) -> None:
    """It has been validated."""
    permissions.require_admin(actor, "write a template")
    template.save()
    events.audit(actor, "template_saved", AuditMessage.TEMPLATE_SAVED(template=str(template)))


@transaction.atomic
def delete(actor: User, template: SiteTemplate) -> None:
    permissions.require_admin(actor, "delete a template")
    events.audit(actor, "template_deleted", AuditMessage.TEMPLATE_DELETED(template=str(template)))
    template.delete()
