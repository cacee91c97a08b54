"""Inserting and updating whole rows, several times as fast as the ORM does.

These functions send no signals, and do not read back a primary key that the database makes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS, connections, models

from reservations.models import Task

# The database driver takes the values of these fields as they are.
_FIELDS_NEEDING_NO_CONVERSION = (
    models.CharField,
    models.TextField,
    models.IntegerField,
    models.FloatField,
    models.BooleanField,
    models.ForeignKey,
)


class _Table(NamedTuple):
    quoted_name: str
    quoted_columns: list[str]
    read_values: Callable[[models.Model], Sequence[Any]]
    fields_to_convert: list[tuple[int, models.Field]]
    """Each field comes with the position of its column."""


def insert(rows: Sequence[models.Model]) -> None:
    """Insert new rows, which must all be of one model."""
    if not rows:
        return
    table = _describe_table(type(rows[0]), is_update=False)
    insert_values(table.quoted_name, table.quoted_columns, _database_values(table, rows))
    for row in rows:
        row._state.adding = False
        row._state.db = DEFAULT_DB_ALIAS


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
    """Insert rows of values that are ready for the database. The table's and columns' names must be quoted already."""
    connection = connections[DEFAULT_DB_ALIAS]
    target = f"{table} ({', '.join(columns)})"
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql" and len(rows) > 1:
            with connection.wrap_database_errors, cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for values in rows:
                    copy.write_row(values)
        else:
            placeholders = ", ".join("%s" for _ in columns)
            _execute(cursor, f"INSERT INTO {target} VALUES ({placeholders})", rows)


def update(rows: Sequence[models.Model]) -> None:
    """Write every column of existing rows, which must all be of one model."""
    if not rows:
        return
    table = _describe_table(type(rows[0]), is_update=True)
    *other_columns, key_column = table.quoted_columns
    assignments = ", ".join(f"{column} = %s" for column in other_columns)
    statement = f"UPDATE {table.quoted_name} SET {assignments} WHERE {key_column} = %s"
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        _execute(cursor, statement, _database_values(table, rows))


def _execute(cursor: Any, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    if len(rows) > 1:
        cursor.executemany(statement, rows)
    else:
        cursor.execute(statement, rows[0])


@cache
def _describe_table(model: type[models.Model], *, is_update: bool) -> _Table:
    """List the columns to write. The primary key comes last, and an insert omits one that the database makes."""
    meta = model._meta
    quote = connections[DEFAULT_DB_ALIAS].ops.quote_name
    fields = [field for field in meta.concrete_fields if not field.primary_key]
    if is_update or not meta.auto_field:
        fields.append(meta.pk)
    return _Table(
        quoted_name=quote(meta.db_table),
        quoted_columns=[quote(str(field.column)) for field in fields],
        read_values=attrgetter(*(field.attname for field in fields)),
        fields_to_convert=[
            (position, field)
            for position, field in enumerate(fields)
            if not isinstance(field, _FIELDS_NEEDING_NO_CONVERSION)
        ],
    )


def _database_values(table: _Table, rows: Sequence[models.Model]) -> list[list[Any]]:
    connection = connections[DEFAULT_DB_ALIAS]
    converters = [
        (position, partial(field.get_db_prep_save, connection=connection))
        for position, field in table.fields_to_convert
    ]
    converted_rows = []
    for row in rows:
        values = list(table.read_values(row))
        for position, convert in converters:
            if values[position] is not None:
                values[position] = convert(values[position])
        converted_rows.append(values)
    return converted_rows
