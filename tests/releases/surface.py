"""Print what the gputide on Python's path offers to programs, and what it demands of them, as two lists of facts.

This also runs against each release's code, so it may use only what they all have.
"""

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
# A demand is a pair: one of the offers, and an argument or field that it requires.
demands = set()


def record_command(command, name):
    offers.add(name)
    arguments = [param for param in command.params if isinstance(param, click.Argument)]
    for position, argument in enumerate(arguments):
        offers.add(f"{name}: argument {position}")
        if argument.required:
            demands.add((name, f"argument {position}"))
    options = [param for param in command.params if isinstance(param, click.Option)]
    for option in options:
        usage = "alone" if option.is_flag else "with a value"
        for flag in option.opts + option.secondary_opts:
            offers.add(f"{name}: {flag} {usage}")
            offers.update(f"{name}: {flag}={choice}" for choice in getattr(option.type, "choices", ()))
        if option.envvar:
            offers.add(f"{name}: ${option.envvar}")
        if option.required:
            demands.add((name, option.opts[0]))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            record_command(command.get_command(context, child), f"{name} {child}")


def record_routes(patterns, prefix=""):
    for pattern in patterns:
        route = prefix + str(pattern.pattern)
        if isinstance(pattern, URLResolver):
            record_routes(pattern.url_patterns, route)
        else:
            offers.add(f"route {route}")


def record_api(schema):
    shapes_by_name = schema["components"]["schemas"]
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            record_operation(operation, f"{method.upper()} {path}", shapes_by_name)


def record_operation(operation, name, shapes_by_name):
    offers.add(name)
    for parameter in operation.get("parameters", ()):
        offers.add(f"{name}: {parameter['in']} {parameter['name']}")
        if parameter.get("required"):
            demands.add((name, parameter["name"]))
    request_body = operation.get("requestBody", {})
    for media_type, content in request_body.get("content", {}).items():
        record_shape(content["schema"], f"{name}: {media_type} body", shapes_by_name, is_request=True)
    for status, response in operation["responses"].items():
        for content in response.get("content", {}).values():
            record_shape(content["schema"], f"{name}: reply {status}", shapes_by_name, is_request=False)


def record_shape(shape, name, shapes_by_name, is_request):
    """Record the JSON schema of a body, or of one of its parts."""
    if "$ref" in shape:
        shape = shapes_by_name[shape["$ref"].rpartition("/")[2]]
    offers.add(name)
    if "type" in shape:
        offers.add(f"{name} is {shape['type']}")
    offers.update(f"{name} may be {value}" for value in shape.get("enum", ()))
    for part in shape.get("allOf", []) + shape.get("oneOf", []):
        record_shape(part, name, shapes_by_name, is_request)
    if "items" in shape:
        record_shape(shape["items"], f"{name}[]", shapes_by_name, is_request)
    for field, field_shape in shape.get("properties", {}).items():
        record_shape(field_shape, f"{name}.{field}", shapes_by_name, is_request)
    if is_request:
        demands.update((name, field) for field in shape.get("required", ()))


def record_protocol():
    for name, message in vars(protocol).items():
        if inspect.isclass(message) and issubclass(message, protocol.Message):
            offers.add(f"message {name}")
            for field in msgspec.structs.fields(message):
                offers.add(f"message {name}.{field.encode_name}")
                if field.required:
                    demands.add((f"message {name}", field.encode_name))


def record_python(thing, name):
    offers.add(name)
    if typing.is_typeddict(thing):
        offers.update(f"{name}[{key}]" for key in thing.__annotations__)
    elif inspect.isclass(thing):
        offers.update(f"{name}.{field}" for field in getattr(thing, "__annotations__", ()))
        for attribute, member in vars(thing).items():
            if attribute == "__init__" or not attribute.startswith("_"):
                record_python(member, f"{name}.{attribute}")
    elif inspect.isfunction(thing):
        for position, parameter in enumerate(inspect.signature(thing).parameters.values()):
            offers.add(f"{name}({parameter.name})")
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                offers.add(f"{name}({parameter.name} at {position})")
            is_open_ended = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if parameter.default is parameter.empty and not is_open_ended:
                demands.add((name, parameter.name))


def record_settings():
    """Find the calls of the functions that read a variable, in the settings and among those functions themselves."""
    folder = Path(reservations.config.__file__).parent
    for path in folder.glob("*.py"):
        names = re.findall(r'(?:\benv\.\w+|[ (](?:text|url))\(\s*"([A-Z_]+)"', path.read_text())
        offers.update(f"setting GPUTIDE_{name}" for name in names)


record_command(gputide.cli.gputide, "gputide")
record_routes(get_resolver().url_patterns)
record_api(SchemaGenerator().get_schema(public=True))
record_protocol()
for package in (gputide.client, predictor, scheduler):
    for exported in package.__all__:
        record_python(getattr(package, exported), f"{package.__name__}.{exported}")
record_settings()
offers.update(f"worker task {name}" for name in app.tasks)
print(json.dumps({"offers": sorted(offers), "demands": sorted(demands)}))
