"""A grant is now numbered by its host's version, so a reservation no longer counts its own grants."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0005_messages"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="reservation",
            name="grant_number",
        ),
        migrations.AddField(
            model_name="host",
            name="agent_instance",
            field=models.CharField(
                blank=True, editable=False, help_text="Which copy of the agent's state folder serves it.", max_length=64
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="is_parked",
            field=models.BooleanField(
                default=False, help_text="It is far back in its user's queue, and is tried rarely."
            ),
        ),
        migrations.CreateModel(
            name="UnmergedArchive",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("merged_count", models.PositiveIntegerField(default=0, help_text="How many of its entries are done.")),
                (
                    "earlier_names",
                    models.JSONField(default=list, help_text="The archives that it may leave with no file in use."),
                ),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="unmerged_archives",
                        to="reservations.task",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
    ]
