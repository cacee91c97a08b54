"""Prints what the gputide on Python's path offers to programs, and what it demands of them, as two lists of facts."""

import inspect
import json
import os
import re
import typing
from pathlib import Path

import click
import django
import msgspec
from django.urls import URLResolver, get_resolver

os.environ["DJANGO_SETTINGS_MODULE"] = "reservations.config.settings"
django.setup()

from drf_spectacular.generators import SchemaGenerator  # noqa: E402

import gputide.cli  # noqa: E402
import gputide.client  # noqa: E402
import predictor  # noqa: E402
import reservations.config  # noqa: E402
import scheduler  # noqa: E402
from gputide.core import protocol  # noqa: E402
from workers.app import app  # noqa: E402

offers = set()
# Each is the thing that it belongs to, and the fact. A new thing may demand what it likes.
demands = set()


def note_command(command, name):
    offers.add(name)
    for position, param in enumerate(p for p in command.params if isinstance(p, click.Argument)):
        offers.add(f"{name}: argument {position}")
        if param.required:
            demands.add((name, f"argument {position}"))
    for param in (p for p in command.params if isinstance(p, click.Option)):
        for flag in param.opts + param.secondary_opts:
            offers.add(f"{name}: {flag} {'alone' if param.is_flag else 'with a value'}")
            offers.update(f"{name}: {flag}={choice}" for choice in getattr(param.type, "choices", ()))
        if param.envvar:
            offers.add(f"{name}: ${param.envvar}")
        if param.required:
            demands.add((name, param.opts[0]))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            note_command(command.get_command(context, child), f"{name} {child}")


def note_routes(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            note_routes(pattern.url_patterns, route)
        else:
            offers.add(f"route {route}")


def note_api(schema):
    def note_shape(shape, name, is_request):
        if "$ref" in shape:
            shape = schema["components"]["schemas"][shape["$ref"].rpartition("/")[2]]
        offers.add(name)
        if "type" in shape:
            offers.add(f"{name} is {shape['type']}")
        offers.update(f"{name} may be {value}" for value in shape.get("enum", ()))
        for part in [*shape.get("allOf", ()), *shape.get("oneOf", ())]:
            note_shape(part, name, is_request)
        if "items" in shape:
            note_shape(shape["items"], f"{name}[]", is_request)
        for field, inner in shape.get("properties", {}).items():
            note_shape(inner, f"{name}.{field}", is_request)
        if is_request:
            demands.update((name, field) for field in shape.get("required", ()))

    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {path}"
            offers.add(name)
            for parameter in operation.get("parameters", ()):
                offers.add(f"{name}: {parameter['in']} {parameter['name']}")
                if parameter.get("required"):
                    demands.add((name, parameter["name"]))
            for media, content in operation.get("requestBody", {}).get("content", {}).items():
                note_shape(content["schema"], f"{name}: {media} body", is_request=True)
            for status, response in operation["responses"].items():
                for content in response.get("content", {}).values():
                    note_shape(content["schema"], f"{name}: reply {status}", is_request=False)


def note_protocol():
    for name, message in vars(protocol).items():
        if inspect.isclass(message) and issubclass(message, protocol.Message):
            offers.add(f"message {name}")
            for field in msgspec.structs.fields(message):
                offers.add(f"message {name}.{field.encode_name}")
                if field.required:
                    demands.add((f"message {name}", field.encode_name))


def note_python(thing, name):
    offers.add(name)
    if typing.is_typeddict(thing):
        offers.update(f"{name}[{key}]" for key in thing.__annotations__)
    elif inspect.isclass(thing):
        offers.update(f"{name}.{field}" for field in getattr(thing, "__annotations__", ()))
        for attribute, member in vars(thing).items():
            if attribute == "__init__" or not attribute.startswith("_"):
                note_python(member, f"{name}.{attribute}")
    elif inspect.isfunction(thing):
        for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
            offers.add(f"{name}({parameter.name})")
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                offers.add(f"{name}({parameter.name} at {position})")
            is_open_ended = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.default is parameter.empty and not is_open_ended:
                demands.add((name, parameter.name))


def note_settings():
    source = Path(reservations.config.__file__).with_name("settings.py").read_text()
    offers.update(f"setting GPUTIDE_{name}" for name in re.findall(r'env\.\w+\(\s*"([A-Z_]+)"', source))


note_command(gputide.cli.gputide, "gputide")
note_routes(get_resolver().url_patterns)
note_api(SchemaGenerator().get_schema(public=True))
note_protocol()
for package in (gputide.client, predictor, scheduler):
    for exported in package.__all__:
        note_python(getattr(package, exported), f"{package.__name__}.{exported}")
note_settings()
offers.update(f"worker task {name}" for name in app.tasks)
print(json.dumps({"offers": sorted(offers), "demands": sorted(demands)}))
