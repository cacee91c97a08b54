"""Closing an account ends its sessions, and a task may name its exact end."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0006_owners_guarantee"),
    ]

    operations = [
        migrations.AddField(
            model_name="tasktiming",
            name="end_at",
            field=models.DateTimeField(
                blank=True, help_text="When its GPUs are free again, after an exact start.", null=True
            ),
        ),
        migrations.AddField(
            model_name="user",
            name="access_version",
            field=models.PositiveIntegerField(
                default=0,
                editable=False,
                help_text="It rises when the account is closed or opened, which ends its sessions.",
            ),
        ),
    ]
