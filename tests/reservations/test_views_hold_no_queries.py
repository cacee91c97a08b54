"""Views, serializers and forms hold no queries of their own. They call `access` or a service."""

import ast
from pathlib import Path

import pytest

import reservations

APP_FOLDER = Path(reservations.__file__).parent
MANAGERS = {"objects", "_default_manager", "_base_manager"}
QUERY_METHODS = {
    "aggregate",
    "alias",
    "annotate",
    "bulk_create",
    "bulk_update",
    "create",
    "defer",
    "delete",
    "distinct",
    "earliest",
    "exclude",
    "exists",
    "filter",
    "first",
    "get_or_create",
    "in_bulk",
    "last",
    "latest",
    "only",
    "order_by",
    "prefetch_related",
    "raw",
    "refresh_from_db",
    "save",
    "select_for_update",
    "select_related",
    "update_or_create",
    "values_list",
}
# `access` loads these relations together with a host or a team, so `.all()` on them asks the database nothing.
PREFETCHED_RELATIONS = {"accounts", "borrowers", "gpus", "memberships"}
# Views need these names from `django.db` for annotations, for outages, and for steps that must commit together.
ALLOWED_DATABASE_IMPORTS = {"Model", "OperationalError", "QuerySet", "transaction"}


def find_query_lines(source):
    """Return the numbers of the lines that build or run a query."""
    nodes = list(ast.walk(ast.parse(source)))
    own_imports = names_imported_from_the_app(nodes)
    # `Model.objects.none()` is how a viewset or a form field declares its model.
    declarations = [node.value for node in nodes if isinstance(node, ast.Attribute) and node.attr == "none"]
    lines = set()
    for node in nodes:
        if node not in declarations and is_query(node, own_imports):
            lines.add(node.lineno)
    return sorted(lines)


def names_imported_from_the_app(nodes):
    names = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("reservations"):
            names.update(alias.asname or alias.name for alias in node.names)
    return names


def is_query(node, own_imports):
    match node:
        case ast.Attribute(attr=name):
            return name in MANAGERS
        case ast.ImportFrom(module=module) if module.startswith("django.db"):
            return any(alias.name not in ALLOWED_DATABASE_IMPORTS for alias in node.names)
        case ast.Call(func=ast.Name(id="get_object_or_404"), args=[rows, *_]):
            return not isinstance(rows, ast.Call)
        case ast.Call(func=ast.Attribute(value=ast.Name(id=receiver))) if receiver in own_imports:
            return False  # This calls a service, such as `windows.delete(...)`.
        case ast.Call(func=ast.Attribute(value=ast.Name(id="cache"))):
            return False
        case ast.Call(func=ast.Attribute()):
            return is_query_method(node)
    return False


def is_query_method(call):
    """Tell a queryset's methods from those of dicts and lists, some of which have the same names."""
    method = call.func.attr
    if method == "all":
        return getattr(call.func.value, "attr", None) not in PREFETCHED_RELATIONS
    if method == "count":
        return not call.args
    if method == "values":
        return bool(call.args)
    if method in ("get", "update"):
        return bool(call.keywords)
    return method in QUERY_METHODS


@pytest.mark.parametrize("package", ["api", "web"])
def test_views_hold_no_queries(package):
    paths = sorted((APP_FOLDER / package).rglob("*.py"))
    assert paths
    offences = []
    for path in paths:
        source = path.read_text()
        for number in find_query_lines(source):
            line = source.splitlines()[number - 1].strip()
            offences.append(f"{path.relative_to(APP_FOLDER)}:{number}: {line}")
    assert not offences, "Move these queries to `access` or to a service:\n" + "\n".join(offences)


@pytest.mark.parametrize(
    "source",
    [
        "Host.objects",
        "access.tasks(user).filter(parent=None)",
        "hosts.get(pk=host_id)",
        "task.events.all()",
        "task.outputs.count()",
        "gpus.values('host')",
        "receipt.save()",
        "get_object_or_404(User, pk=pk)",
        "from django.db.models import Q",
    ],
)
def test_a_query_is_noticed(source):
    assert find_query_lines(source) == [1]


@pytest.mark.parametrize(
    "source",
    [
        "queryset = Host.objects.none()",
        "get_object_or_404(access.tasks(user), pk=pk)",
        "host.gpus.all()",
        "request.GET.get('q', '')",
        "totals.values()",
        "from reservations.services.hosts import windows; windows.delete(user, window)",
    ],
)
def test_other_code_is_not_taken_for_a_query(source):
    assert find_query_lines(source) == []
