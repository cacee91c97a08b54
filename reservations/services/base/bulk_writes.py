"""Writing whole rows, several times as fast as the ORM does. No signal is sent, and no automatic key is read back."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections, models

from reservations.models import Task

_PLAIN = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.FloatField,
    models.BooleanField,
    models.ForeignKey,
)


class _Table(NamedTuple):
    name: str
    columns: list[str]
    read: Callable[[models.Model], Sequence[Any]]
    to_adapt: list[tuple[int, models.Field]]


def insert(rows: Sequence[models.Model]) -> None:
    if not rows:
        return
    table = _table(type(rows[0]), is_update=False)
    insert_values(table.name, table.columns, list(_values(table, rows)))
    for row in rows:
        row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS


def insert_tasks(tasks: Sequence[Task]) -> None:
    """Insert new tasks together with their details."""
    details_by_model = defaultdict(list)
    for task in tasks:
        for detail in task.details:
            detail.task_id = task.pk  # The task may have got another id since it was built.
            details_by_model[type(detail)].append(detail)
    insert(tasks)
    for details in details_by_model.values():
        insert(details)


def insert_values(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """The names are quoted, and the values are as the database takes them."""
    connection, target = connections[DEFAULT_DB_ALIAS], f"{table} ({', '.join(columns)})"
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql" and len(rows) > 1:
            with connection.wrap_database_errors, cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for values in rows:
                    copy.write_row(values)
        else:
            _execute(cursor, f"INSERT INTO {target} VALUES ({', '.join(['%s'] * len(columns))})", rows)


def update(rows: Sequence[models.Model]) -> None:
    if rows:
        table = _table(type(rows[0]), is_update=True)
        *settings, key = (f"{column} = %s" for column in table.columns)
        with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
            _execute(cursor, f"UPDATE {table.name} SET {', '.join(settings)} WHERE {key}", list(_values(table, rows)))


def _execute(cursor: Any, statement: str, values: Sequence[Sequence[Any]]) -> None:
    cursor.executemany(statement, values) if len(values) > 1 else cursor.execute(statement, values[0])


@cache
def _table(model: type[models.Model], *, is_update: bool) -> _Table:
    """The key comes last."""
    meta, quote = model._meta, connections[DEFAULT_DB_ALIAS].ops.quote_name
    fields = [field for field in meta.concrete_fields if not field.primary_key]
    fields += [meta.pk] if is_update or not meta.auto_field else []
    return _Table(
        quote(meta.db_table),
        [quote(str(field.column)) for field in fields],
        attrgetter(*(field.attname for field in fields)),
        [(position, field) for position, field in enumerate(fields) if not isinstance(field, _PLAIN)],
    )


def _values(table: _Table, rows: Sequence[models.Model]) -> Iterator[list[Any]]:
    connection = connections[DEFAULT_DB_ALIAS]
    adapters = [
        (position, partial(field.get_db_prep_save, connection=connection)) for position, field in table.to_adapt
    ]
    for row in rows:
        values = list(table.read(row))
        for position, adapt in adapters:
            if values[position] is not None:
                values[position] = adapt(values[position])
        yield values
