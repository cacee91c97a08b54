"""Uploads and results no longer name files of their own. PostgreSQL cannot do this in the migration that moves them."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0010_fill_store"),
    ]

    operations = [
        migrations.RemoveField(model_name="output", name="archive"),
        migrations.RemoveField(model_name="output", name="offset"),
        migrations.RemoveField(model_name="upload", name="file"),
        migrations.AlterField(
            model_name="output",
            name="content",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="outputs",
                to="reservations.content",
            ),
        ),
        migrations.DeleteModel(name="UnmergedArchive"),
    ]
