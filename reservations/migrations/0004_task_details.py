"""Move what a borrower asked of a task from its row into one table for each subject."""

import django.db.models.deletion
from django.db import migrations, models

PROGRAM_COLUMNS = [
    "command",
    "template",
    "requirements",
    "hub_models",
    "is_first_install",
    "slurm",
    "asked",
    "env",
    "sealed_secrets",
    "network",
    "install",
    "setup",
    "image",
    "resume_args",
    "dataset_bytes",
    "workload",
    "variant",
    "work_units",
    "params",
]
RESOURCE_COLUMNS = [
    "gpus",
    "gpu_model",
    "min_gpu_memory_mib",
    "gpu_share_mib",
    "cpus",
    "memory_mib",
    "all_memory",
    "untrimmed",
    "only_host_id",
]
TIMING_COLUMNS = [
    "time_seconds",
    "max_time_seconds",
    "min_time_seconds",
    "risk",
    "start_at",
    "not_before",
    "latest_start",
    "deadline",
    "grace_seconds",
    "requeue",
    "signal_name",
    "warning_seconds",
    "resumable",
]
ARRAY_COLUMNS = ["max_running", "array_counts", "highest_exit_code", "whole_array_id"]
MOVED_COLUMNS = [*PROGRAM_COLUMNS, *RESOURCE_COLUMNS, *TIMING_COLUMNS, *ARRAY_COLUMNS]

COPY_ARRAYS = """
INSERT INTO reservations_taskarray (task_id, max_running, counts, highest_exit_code, whole_array_id)
SELECT id, max_running, array_counts, highest_exit_code, whole_array_id FROM reservations_task WHERE array_size > 0
"""


def copy_columns(table: str, columns: list[str]) -> migrations.RunSQL:
    listed = ", ".join(columns)
    return migrations.RunSQL(f"INSERT INTO {table} (task_id, {listed}) SELECT id, {listed} FROM reservations_task")


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0003_unused_gpus"),
    ]

    operations = [
        migrations.CreateModel(
            name="TaskProgram",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="program",
                        serialize=False,
                        to="reservations.task",
                    ),
                ),
                (
                    "asked",
                    models.JSONField(
                        blank=True, default=dict, help_text="The request without its secrets, to run it again."
                    ),
                ),
                ("command", models.JSONField(blank=True, default=list)),
                (
                    "resume_args",
                    models.JSONField(blank=True, default=list, help_text="Added to the command when it is resumed."),
                ),
                (
                    "slurm",
                    models.JSONField(blank=True, help_text="Set if the command is a Slurm batch script.", null=True),
                ),
                ("env", models.JSONField(blank=True, default=dict)),
                ("sealed_secrets", models.TextField(blank=True, editable=False)),
                ("network", models.BooleanField(default=False)),
                ("install", models.BooleanField(default=False)),
                ("setup", models.TextField(blank=True)),
                ("image", models.CharField(blank=True, max_length=500)),
                (
                    "dataset_bytes",
                    models.JSONField(blank=True, default=dict, help_text="The size of each data set, by upload id."),
                ),
                ("template", models.CharField(blank=True, max_length=50)),
                (
                    "requirements",
                    models.JSONField(blank=True, default=list, help_text="A template's packages to install."),
                ),
                (
                    "hub_models",
                    models.JSONField(
                        blank=True, default=list, help_text="Models for the host to fetch before the start."
                    ),
                ),
                (
                    "is_first_install",
                    models.BooleanField(default=False, help_text="The user has not run this template before."),
                ),
                ("workload", models.CharField(blank=True, max_length=200)),
                ("variant", models.CharField(blank=True, max_length=200)),
                ("work_units", models.FloatField(blank=True, null=True)),
                ("params", models.JSONField(blank=True, default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="TaskTiming",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="timing",
                        serialize=False,
                        to="reservations.task",
                    ),
                ),
                (
                    "time_seconds",
                    models.PositiveIntegerField(blank=True, help_text="A stated time, booked in full.", null=True),
                ),
                (
                    "max_time_seconds",
                    models.PositiveIntegerField(blank=True, help_text="A cap on a predicted time.", null=True),
                ),
                (
                    "min_time_seconds",
                    models.PositiveIntegerField(default=0, help_text="The time that it has been extended to."),
                ),
                (
                    "risk",
                    models.FloatField(blank=True, help_text="The accepted chance of not finishing in time.", null=True),
                ),
                ("start_at", models.DateTimeField(blank=True, help_text="An exact start.", null=True)),
                ("not_before", models.DateTimeField(blank=True, null=True)),
                ("latest_start", models.DateTimeField(blank=True, null=True)),
                ("deadline", models.DateTimeField(blank=True, null=True)),
                ("grace_seconds", models.PositiveIntegerField(default=30)),
                (
                    "signal_name",
                    models.CharField(blank=True, help_text="The signal that warns it of a stop.", max_length=10),
                ),
                (
                    "warning_seconds",
                    models.PositiveIntegerField(default=0, help_text="How long before a stop that signal comes."),
                ),
                ("requeue", models.BooleanField(default=True)),
                ("resumable", models.BooleanField(default=False)),
            ],
        ),
        migrations.AlterField(
            model_name="pastrun",
            name="job",
            field=models.JSONField(help_text="The fields of gputide.core.history.runs.Job."),
        ),
        migrations.AlterField(
            model_name="sitetemplate",
            name="definition",
            field=models.TextField(help_text="TOML. docs/borrowers/templates.md lists what it may have."),
        ),
        migrations.CreateModel(
            name="TaskArray",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="array_details",
                        serialize=False,
                        to="reservations.task",
                    ),
                ),
                ("max_running", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "counts",
                    models.JSONField(blank=True, default=dict, help_text="How many of its parts are in each state."),
                ),
                ("highest_exit_code", models.IntegerField(blank=True, null=True)),
                (
                    "whole_array",
                    models.ForeignKey(
                        blank=True,
                        help_text="Set if it runs some of that array's indices again.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TaskResources",
            fields=[
                (
                    "task",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="resources",
                        serialize=False,
                        to="reservations.task",
                    ),
                ),
                ("gpus", models.PositiveIntegerField(default=1)),
                ("gpu_model", models.CharField(blank=True, max_length=200)),
                ("min_gpu_memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("gpu_share_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("cpus", models.PositiveIntegerField(default=1)),
                ("memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "all_memory",
                    models.BooleanField(default=False, help_text="It takes all the memory that its host offers."),
                ),
                (
                    "untrimmed",
                    models.JSONField(
                        blank=True, help_text="What it asked for, if right-sizing gave it less.", null=True
                    ),
                ),
                (
                    "only_host",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="reservations.host",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "task resources",
            },
        ),
        copy_columns("reservations_taskprogram", PROGRAM_COLUMNS),
        copy_columns("reservations_taskresources", RESOURCE_COLUMNS),
        copy_columns("reservations_tasktiming", TIMING_COLUMNS),
        migrations.RunSQL(COPY_ARRAYS),
        *[migrations.RemoveField("task", column.removesuffix("_id")) for column in MOVED_COLUMNS],
    ]
