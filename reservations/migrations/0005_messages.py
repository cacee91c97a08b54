"""Store messages as a code with values. A sentence that is stored already becomes a message with the code `text`."""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

from reservations.models.fields import MessageField

MESSAGE_COLUMNS = [("task", "message"), ("event", "message"), ("notice", "title"), ("notice", "body")]


def wrap_sentences(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """This is done in SQL, because a site may have millions of events."""
    for model, column in MESSAGE_COLUMNS:
        quoted = f"to_json({column})::text" if editor.connection.vendor == "postgresql" else f"json_quote({column})"
        wrapped = """'{"code":"text","values":{"text":' || """ + quoted + """ || '}}'"""
        editor.execute(f"UPDATE reservations_{model} SET {column} = {wrapped}")


class Migration(migrations.Migration):
    dependencies = [("reservations", "0004_task_details")]
    operations = [
        # The columns stay text columns, so no table has to be rebuilt.
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.AlterField(model, column, MessageField()) for model, column in MESSAGE_COLUMNS]
        ),
        migrations.RunPython(wrap_sentences),
    ]
