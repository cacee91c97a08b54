"""A task's results keep their modes, links and folders."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0007_closed_accounts_and_exact_ends"),
    ]

    operations = [
        migrations.CreateModel(
            name="OutputLayout",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="reservations.task",
                    ),
                ),
                (
                    "folders",
                    models.JSONField(blank=True, default=dict, help_text="When each was modified, in Unix seconds."),
                ),
                ("links", models.JSONField(blank=True, default=dict, help_text="The target of each.")),
            ],
        ),
        migrations.AddField(
            model_name="output",
            name="mode",
            field=models.PositiveSmallIntegerField(
                blank=True, help_text="Its permissions, if they are known.", null=True
            ),
        ),
    ]
