import django.contrib.auth.models
import django.contrib.auth.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import reservations.models.base
import reservations.models.reservations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
    ]

    operations = [
        migrations.CreateModel(
            name="Host",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(max_length=64)),
                (
                    "is_restricted",
                    models.BooleanField(default=False, help_text="Only its own team and `borrowers` may book it."),
                ),
                ("removed_at", models.DateTimeField(blank=True, null=True)),
                ("offered_cpus", models.PositiveIntegerField(blank=True, null=True)),
                ("offered_memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("turnover_seconds", models.PositiveIntegerField(default=5)),
                ("gpu_shares", models.BooleanField(default=False, help_text="Tasks may book part of a GPU's memory.")),
                (
                    "holds",
                    models.BooleanField(
                        default=False, help_text="People with an account on it may book GPUs and log in."
                    ),
                ),
                (
                    "ssh_address",
                    models.CharField(blank=True, help_text="In place of the name that it reports.", max_length=260),
                ),
                (
                    "no_show_seconds",
                    models.PositiveIntegerField(default=900, help_text="Until a hold that nobody uses is released."),
                ),
                ("hostname", models.CharField(blank=True, max_length=200)),
                (
                    "ends_holds",
                    models.BooleanField(default=False, help_text="It ends a holder's GPU processes with the hold."),
                ),
                ("kept_datasets", models.JSONField(blank=True, default=list, help_text="The ids of their uploads.")),
                ("agent_version", models.CharField(blank=True, max_length=200)),
                ("total_cpus", models.PositiveIntegerField(blank=True, null=True)),
                ("total_memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("isolation", models.CharField(blank=True, max_length=200)),
                ("enforced_limits", models.JSONField(blank=True, default=list)),
                ("network", models.BooleanField(default=False)),
                ("installs", models.BooleanField(default=False)),
                ("checks", models.BooleanField(default=False, help_text="It runs trials that have no GPU.")),
                ("registries", models.JSONField(blank=True, default=list)),
                ("shared_folders", models.JSONField(blank=True, default=list)),
                ("hours", models.TextField(blank=True, help_text="The agent's own cap on its windows.")),
                ("hours_zone", models.CharField(blank=True, max_length=200)),
                ("problem", models.TextField(blank=True)),
                ("is_disk_full", models.BooleanField(default=False)),
                ("online", models.BooleanField(default=False)),
                ("seen_at", models.DateTimeField(blank=True, null=True)),
                ("sampled_at", models.DateTimeField(blank=True, null=True)),
                (
                    "readings",
                    models.JSONField(blank=True, default=dict, help_text="The latest telemetry, by the GPU's UUID."),
                ),
                (
                    "report_digest",
                    models.CharField(
                        blank=True, editable=False, help_text="Of the rest of that report.", max_length=32
                    ),
                ),
                ("awaited_self_test", models.PositiveBigIntegerField(blank=True, help_text="Its number.", null=True)),
                ("self_test", models.JSONField(blank=True, default=list, help_text="The findings of the last.")),
                ("self_tested_at", models.DateTimeField(blank=True, null=True)),
                (
                    "tallied_until",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Its lent time is on record this far."
                    ),
                ),
                (
                    "losses",
                    models.JSONField(
                        blank=True, default=list, help_text="When it was taken away in lent time, in Unix seconds."
                    ),
                ),
                ("join_digest", models.CharField(blank=True, db_index=True, editable=False, max_length=64)),
                ("agent_digest", models.CharField(blank=True, db_index=True, editable=False, max_length=64)),
                ("version", models.PositiveBigIntegerField(default=1)),
                ("offer_version", models.PositiveBigIntegerField(default=1)),
                ("freed_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="HourOfDemand",
            fields=[
                ("at", models.DateTimeField(primary_key=True, serialize=False)),
                ("envelope", models.JSONField(help_text="As it was given when the hour began.")),
                ("fallback", models.CharField(blank=True, help_text="Why that was not trusted.", max_length=20)),
                ("demand", models.JSONField(blank=True, help_text="The mean, once the hour is over.", null=True)),
                (
                    "quiet",
                    models.JSONField(
                        blank=True, default=list, help_text="Of the week ahead: start, end and free GPUs."
                    ),
                ),
                (
                    "load_ahead",
                    models.JSONField(blank=True, default=list, help_text="The learned forecaster's, by hour."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Pulse",
            fields=[
                ("name", models.CharField(max_length=40, primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("since", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="SiteTemplate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.SlugField(help_text="What borrowers type after --template.", unique=True)),
                ("definition", models.TextField(help_text="TOML. docs/templates.md lists what it may have.")),
                ("script", models.TextField(blank=True, help_text="Optional. The command names it as {script}.")),
            ],
        ),
        migrations.CreateModel(
            name="TrainedModel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("runs", models.PositiveIntegerField()),
                ("last_run_id", models.PositiveBigIntegerField()),
                ("verdict", models.TextField()),
                ("text", models.TextField(blank=True)),
                ("sha256", models.CharField(blank=True, max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                (
                    "is_superuser",
                    models.BooleanField(
                        default=False,
                        help_text="Designates that this user has all permissions without explicitly assigning them.",
                        verbose_name="superuser status",
                    ),
                ),
                (
                    "username",
                    models.CharField(
                        error_messages={"unique": "A user with that username already exists."},
                        help_text="Required. 150 characters or fewer. Letters, digits and @/./+/-/_ only.",
                        max_length=150,
                        unique=True,
                        validators=[django.contrib.auth.validators.UnicodeUsernameValidator()],
                        verbose_name="username",
                    ),
                ),
                ("first_name", models.CharField(blank=True, max_length=150, verbose_name="first name")),
                ("last_name", models.CharField(blank=True, max_length=150, verbose_name="last name")),
                ("email", models.EmailField(blank=True, max_length=254, verbose_name="email address")),
                (
                    "is_staff",
                    models.BooleanField(
                        default=False,
                        help_text="Designates whether the user can log into this admin site.",
                        verbose_name="staff status",
                    ),
                ),
                (
                    "is_active",
                    models.BooleanField(
                        default=True,
                        help_text="Designates whether this user should be treated as active. Unselect this instead of deleting accounts.",
                        verbose_name="active",
                    ),
                ),
                ("date_joined", models.DateTimeField(default=django.utils.timezone.now, verbose_name="date joined")),
                ("is_owner", models.BooleanField(default=False, verbose_name="may lend hosts")),
                (
                    "muted_notices",
                    models.JSONField(blank=True, default=list, help_text="The kinds that are not sent by e-mail."),
                ),
                (
                    "right_size",
                    models.BooleanField(default=False, help_text="Their tasks are trimmed unless they say otherwise."),
                ),
                (
                    "groups",
                    models.ManyToManyField(
                        blank=True,
                        help_text="The groups this user belongs to. A user will get all permissions granted to each of their groups.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.group",
                        verbose_name="groups",
                    ),
                ),
                (
                    "user_permissions",
                    models.ManyToManyField(
                        blank=True,
                        help_text="Specific permissions for this user.",
                        related_name="user_set",
                        related_query_name="user",
                        to="auth.permission",
                        verbose_name="user permissions",
                    ),
                ),
            ],
            options={
                "verbose_name": "user",
                "verbose_name_plural": "users",
                "abstract": False,
            },
            managers=[
                ("objects", django.contrib.auth.models.UserManager()),
            ],
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tokens", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(help_text="As much of its address as is no secret.", max_length=300)),
                ("sealed_url", models.TextField(editable=False)),
                ("kinds", models.JSONField()),
                ("problem", models.TextField(blank=True, help_text="Why the last try failed.")),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="destinations",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("email", models.EmailField(blank=True, max_length=254)),
                ("subject", models.TextField()),
                (
                    "sealed_body",
                    models.TextField(editable=False, help_text="It may have a link that signs someone in."),
                ),
                ("due_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("tries", models.PositiveIntegerField(default=0)),
                ("problem", models.TextField(blank=True)),
                (
                    "destination",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.destination",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="Habits",
            fields=[
                (
                    "host",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="reservations.host",
                    ),
                ),
                ("measured_at", models.DateTimeField()),
                ("zone", models.CharField(max_length=200)),
                (
                    "idle",
                    models.JSONField(
                        default=dict, help_text="By pattern and GPU: how often it was idle, and of how many times."
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "habits",
            },
        ),
        migrations.AddField(
            model_name="host",
            name="owner",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="hosts", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.CreateModel(
            name="Gpu",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("uuid", models.CharField(max_length=200)),
                ("index", models.PositiveIntegerField()),
                ("model", models.CharField(max_length=200)),
                ("memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("tflops", models.FloatField(blank=True, null=True)),
                ("simulated", models.BooleanField(default=False)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("ok", "Ready"),
                            ("busy", "In use outside gputide"),
                            ("unknown", "Cannot tell whether it is idle"),
                            ("withdrawn", "Not fit to lend"),
                            ("missing", "Not reported by the host"),
                        ],
                        default="ok",
                        max_length=20,
                    ),
                ),
                ("fault", models.TextField(blank=True, help_text="Why it is withdrawn.")),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="gpus", to="reservations.host"
                    ),
                ),
            ],
            options={
                "ordering": ["index", "uuid"],
            },
        ),
        migrations.CreateModel(
            name="HourOfUse",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                ("reserved_gpu_seconds", models.FloatField(default=0)),
                ("used_gpu_seconds", models.FloatField(default=0)),
                ("joules", models.FloatField(help_text="Null if none of them reported power.", null=True)),
                (
                    "host",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.host",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LentTime",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.DateTimeField()),
                ("end", models.DateTimeField()),
                ("gpus", models.PositiveIntegerField()),
                (
                    "host",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.host",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MeanSample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(help_text="When that time began.")),
                ("seconds", models.PositiveIntegerField()),
                ("utilisation_percent", models.FloatField(null=True)),
                ("memory_used_mib", models.FloatField(null=True)),
                ("power_watts", models.FloatField(null=True)),
                ("temperature_celsius", models.FloatField(null=True)),
                ("owner_use", models.FloatField(null=True)),
                (
                    "gpu",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.gpu",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "is_owner",
                    models.BooleanField(default=False, help_text="Chooses the team's members, and manages its hosts."),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Receipt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=255)),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("fingerprint", models.CharField(max_length=64)),
                ("status", models.PositiveSmallIntegerField(null=True)),
                ("sealed_body", models.TextField(blank=True, help_text="It may have a token.")),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Reclaim",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "mode",
                    models.CharField(
                        choices=[
                            ("drain", "Let running tasks finish"),
                            ("notice", "Stop them after a notice period"),
                            ("now", "Stop them now, with no grace"),
                        ],
                        max_length=20,
                    ),
                ),
                ("gpu_uuids", models.JSONField()),
                ("until", models.DateTimeField(blank=True, null=True)),
                (
                    "local_id",
                    models.CharField(blank=True, help_text="Set if it was made on the host itself.", max_length=200),
                ),
                ("free_by", models.DateTimeField()),
                ("host_version", models.PositiveBigIntegerField()),
                ("confirmed_at", models.DateTimeField(blank=True, null=True)),
                ("freed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="reclaims", to="reservations.host"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "token",
                    models.CharField(
                        default=reservations.models.reservations.new_token, editable=False, max_length=64, unique=True
                    ),
                ),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("planned", "Planned, and may still move"),
                            ("granted", "The host may run it"),
                            ("ended", "Its processes are gone, and its files are on their way"),
                            ("closed", "Over"),
                        ],
                        default="planned",
                        max_length=20,
                    ),
                ),
                (
                    "is_standby",
                    models.BooleanField(
                        default=False, help_text="It has no claims, and planning takes no account of it."
                    ),
                ),
                ("attempt", models.PositiveIntegerField(blank=True, null=True)),
                ("gpu_uuids", models.JSONField()),
                ("gpu_kind", models.CharField(max_length=220)),
                ("gpu_share_mib", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "gpu_count",
                    models.FloatField(help_text="For quotas and accounts, in which a share is its part of the card."),
                ),
                ("cpus", models.PositiveIntegerField()),
                ("memory_mib", models.PositiveIntegerField()),
                ("starts_at", models.DateTimeField()),
                ("run_seconds", models.PositiveIntegerField()),
                ("stop_by", models.DateTimeField()),
                ("kill_by", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                ("grant_number", models.PositiveIntegerField(default=0)),
                ("granted_at", models.DateTimeField(blank=True, null=True)),
                ("stop_reason", models.CharField(blank=True, help_text="Why its time was cut short.", max_length=40)),
                (
                    "warned_of",
                    models.DateTimeField(blank=True, help_text="The last stop that was looked ahead to.", null=True),
                ),
                (
                    "log_offset",
                    models.PositiveBigIntegerField(default=0, help_text="Where it begins in the task's log."),
                ),
                ("started_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("exit_code", models.IntegerField(blank=True, null=True)),
                ("was_interrupted", models.BooleanField(default=False, help_text="It did not end by itself.")),
                ("peak_memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("cpus_used", models.FloatField(blank=True, null=True)),
                (
                    "saved_seconds",
                    models.PositiveIntegerField(
                        default=0, help_text="How far in a resumable task's files were last saved."
                    ),
                ),
                (
                    "has_progressed",
                    models.BooleanField(default=False, help_text="Those files hold work that it need not do again."),
                ),
                (
                    "refunded_seconds",
                    models.FloatField(default=0, help_text="Run time that lost capacity made worthless."),
                ),
                (
                    "charged_gpu_seconds",
                    models.FloatField(default=0, help_text="Against quotas. It is set when it is closed."),
                ),
                ("watts_sum", models.FloatField(default=0)),
                ("watts_samples", models.PositiveIntegerField(default=0)),
                ("unix_account", models.CharField(blank=True, help_text="A holder's.", max_length=64)),
                (
                    "squatters",
                    models.JSONField(blank=True, default=list, help_text="Others whom a holder has been told of."),
                ),
                ("progress_done", models.FloatField(blank=True, null=True)),
                ("progress_total", models.FloatField(blank=True, null=True)),
                (
                    "paced_end",
                    models.DateTimeField(blank=True, help_text="When it will be done, at its present pace.", null=True),
                ),
                (
                    "host",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="reservations",
                        to="reservations.host",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PastRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("is_imported", models.BooleanField(default=False)),
                (
                    "fingerprint",
                    models.CharField(db_index=True, help_text="The same for a run and for its export.", max_length=32),
                ),
                ("submitted_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                ("workload", models.CharField(blank=True, db_index=True, max_length=200)),
                ("job", models.JSONField(help_text="The fields of gputide.core.history.Job.")),
                ("run_seconds", models.FloatField()),
                ("outcome", models.CharField(default="completed", max_length=20)),
                ("peak_memory_mib", models.FloatField(blank=True, null=True)),
                ("cpus_used", models.FloatField(blank=True, null=True)),
                ("prediction", models.JSONField(blank=True, help_text="What it was booked by.", null=True)),
                (
                    "host",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.host",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "reservation",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.reservation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Claim",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                ("is_share", models.BooleanField(default=False)),
                (
                    "gpu",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="claims", to="reservations.gpu"
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="claims",
                        to="reservations.reservation",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_index=True)),
                ("utilisation_percent", models.PositiveIntegerField(null=True)),
                ("memory_used_mib", models.PositiveIntegerField(null=True)),
                ("power_watts", models.FloatField(null=True)),
                ("temperature_celsius", models.PositiveIntegerField(null=True)),
                (
                    "owner_use",
                    models.PositiveSmallIntegerField(
                        help_text="1 if something other than a task was using it.", null=True
                    ),
                ),
                (
                    "gpu",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="reservations.gpu",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "notify",
                    models.JSONField(
                        blank=True, help_text="The kinds to mail, in place of its user's choice.", null=True
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=200)),
                ("command", models.JSONField()),
                ("template", models.CharField(blank=True, max_length=50)),
                (
                    "requirements",
                    models.JSONField(blank=True, default=list, help_text="A template's, in place of the folder's."),
                ),
                (
                    "hub_models",
                    models.JSONField(blank=True, default=list, help_text="For the host to fetch before the start."),
                ),
                (
                    "is_first_install",
                    models.BooleanField(default=False, help_text="Its user has not run this template before."),
                ),
                (
                    "is_hold",
                    models.BooleanField(default=False, help_text="It has no command: its user logs in to the host."),
                ),
                ("slurm", models.JSONField(blank=True, help_text="Set for a batch script.", null=True)),
                (
                    "asked",
                    models.JSONField(
                        blank=True, default=dict, help_text="The request but for its secrets, to run it again."
                    ),
                ),
                ("env", models.JSONField(blank=True, default=dict)),
                ("sealed_secrets", models.TextField(blank=True, editable=False)),
                ("network", models.BooleanField(default=False)),
                ("install", models.BooleanField(default=False)),
                ("setup", models.TextField(blank=True)),
                ("image", models.CharField(blank=True, max_length=500)),
                ("is_check", models.BooleanField(default=False, help_text="A one-minute trial.")),
                ("input_bytes", models.PositiveBigIntegerField(default=0)),
                ("dataset_bytes", models.JSONField(blank=True, default=dict, help_text="By the id of the upload.")),
                ("array_size", models.PositiveIntegerField(default=0)),
                ("max_running", models.PositiveIntegerField(blank=True, null=True)),
                ("array_counts", models.JSONField(blank=True, default=dict, help_text="Of its parts, by state.")),
                ("highest_exit_code", models.IntegerField(blank=True, null=True)),
                ("array_index", models.PositiveIntegerField(blank=True, null=True)),
                ("gpus", models.PositiveIntegerField(default=1)),
                ("gpu_model", models.CharField(blank=True, max_length=200)),
                ("min_gpu_memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("gpu_share_mib", models.PositiveIntegerField(blank=True, null=True)),
                ("cpus", models.PositiveIntegerField(default=1)),
                ("memory_mib", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "all_memory",
                    models.BooleanField(
                        default=False, help_text="All that its host offers, so that it is alone there."
                    ),
                ),
                (
                    "untrimmed",
                    models.JSONField(
                        blank=True, help_text="What it asked for, if right-sizing gave it less.", null=True
                    ),
                ),
                ("time_seconds", models.PositiveIntegerField(blank=True, null=True)),
                ("max_time_seconds", models.PositiveIntegerField(blank=True, null=True)),
                ("min_time_seconds", models.PositiveIntegerField(default=0, help_text="What it has been extended to.")),
                ("risk", models.FloatField(blank=True, null=True)),
                ("workload", models.CharField(blank=True, max_length=200)),
                ("variant", models.CharField(blank=True, max_length=200)),
                ("work_units", models.FloatField(blank=True, null=True)),
                ("params", models.JSONField(blank=True, default=dict)),
                ("start_at", models.DateTimeField(blank=True, null=True)),
                ("not_before", models.DateTimeField(blank=True, null=True)),
                ("latest_start", models.DateTimeField(blank=True, null=True)),
                ("deadline", models.DateTimeField(blank=True, null=True)),
                (
                    "standby",
                    models.BooleanField(default=False, help_text="It has no promise and no claim, and costs no quota."),
                ),
                ("grace_seconds", models.PositiveIntegerField(default=30)),
                ("requeue", models.BooleanField(default=True)),
                ("signal_name", models.CharField(blank=True, max_length=10)),
                (
                    "warning_seconds",
                    models.PositiveIntegerField(default=0, help_text="How long before a stop that signal comes."),
                ),
                ("resumable", models.BooleanField(default=False)),
                ("resume_args", models.JSONField(blank=True, default=list)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("scheduled", "Scheduled"),
                            ("starting", "Starting"),
                            ("running", "Running"),
                            ("finishing", "Finishing"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("timeout", "Timeout"),
                            ("preempted", "Preempted"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("reason", models.CharField(default="submitted", max_length=40)),
                ("message", models.TextField(default="Waiting for the planner.")),
                (
                    "ready_at",
                    models.DateTimeField(
                        blank=True,
                        default=django.utils.timezone.now,
                        help_text="None while it waits for other tasks.",
                        null=True,
                    ),
                ),
                (
                    "revision",
                    models.PositiveIntegerField(default=0, help_text="Lets a planner notice that its copy is stale."),
                ),
                ("attempt", models.PositiveIntegerField(default=0)),
                (
                    "restarts",
                    models.PositiveIntegerField(default=0, help_text="Attempts in a row whose work was lost."),
                ),
                (
                    "outlasted_seconds",
                    models.PositiveIntegerField(default=0, help_text="Its longest run that was too short to count."),
                ),
                (
                    "saved_seconds",
                    models.PositiveIntegerField(default=0, help_text="The run time of its earlier pieces."),
                ),
                (
                    "saved_bytes",
                    models.PositiveBigIntegerField(default=0, help_text="The files that the next piece is given."),
                ),
                ("estimates", models.JSONField(blank=True, default=dict, help_text="By kind of GPU.")),
                ("promised_start", models.DateTimeField(blank=True, null=True)),
                ("promised_stop", models.DateTimeField(blank=True, null=True)),
                (
                    "displaced",
                    models.BooleanField(
                        default=False, help_text="It lost a place, so it is planned before other tasks."
                    ),
                ),
                (
                    "missed_starts",
                    models.PositiveIntegerField(default=0, help_text="How often in a row no host has launched it."),
                ),
                (
                    "avoided_hosts",
                    models.JSONField(blank=True, default=list, help_text="Ids of the hosts to blame for that."),
                ),
                ("cancel_requested", models.BooleanField(default=False)),
                (
                    "plan_at",
                    models.DateTimeField(blank=True, help_text="When a pending task is next tried.", null=True),
                ),
                ("closed_at", models.DateTimeField(blank=True, null=True)),
                ("log_bytes", models.PositiveBigIntegerField(default=0)),
                ("output_bytes", models.PositiveBigIntegerField(default=0)),
                ("files_deleted_at", models.DateTimeField(blank=True, null=True)),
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
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="parts",
                        to="reservations.task",
                    ),
                ),
                (
                    "reservation",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.reservation",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tasks",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "whole_array",
                    models.ForeignKey(
                        blank=True,
                        help_text="It runs some of that one's indices again.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="reservation",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="reservations", to="reservations.task"
            ),
        ),
        migrations.CreateModel(
            name="Output",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                ("size_bytes", models.PositiveBigIntegerField()),
                ("sha256", models.CharField(max_length=64)),
                ("executable", models.BooleanField(default=False)),
                (
                    "modified_at",
                    models.FloatField(
                        default=0, help_text="In Unix seconds. Programs pick their latest checkpoint by it."
                    ),
                ),
                ("archive", models.CharField(max_length=100)),
                ("offset", models.PositiveBigIntegerField()),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outputs",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("started", "A task or a hold has started"),
                            ("finished", "It has finished"),
                            ("failed", "It has ended in any other way"),
                            ("stopping", "It is about to be stopped"),
                            ("moved", "It has lost its place"),
                            ("conflict", "Someone is on a GPU that is not theirs now"),
                            ("host", "A host needs its owner"),
                        ],
                        max_length=20,
                    ),
                ),
                ("title", models.TextField()),
                ("body", models.TextField()),
                ("is_read", models.BooleanField(default=False)),
                (
                    "host",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.host",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="notices", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="LogChunk",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("start", models.PositiveBigIntegerField()),
                ("end", models.PositiveBigIntegerField()),
                ("data", models.BinaryField()),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log_chunks",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "actor_name",
                    models.CharField(blank=True, help_text="It outlasts a deleted account.", max_length=150),
                ),
                ("kind", models.CharField(max_length=40)),
                ("message", models.TextField()),
                (
                    "actor",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "host",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="reservations.host",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="reservations.task",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Dependency",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "on",
                    models.CharField(
                        choices=[
                            ("completed", "It has completed"),
                            ("failed", "It has ended in any other way"),
                            ("final", "It has ended in any way"),
                            ("started", "It has started, or never will"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "path",
                    models.TextField(blank=True, help_text="Where the earlier task's outputs go. Blank takes none."),
                ),
                ("is_decided", models.BooleanField(default=False)),
                (
                    "earlier",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="dependants", to="reservations.task"
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="dependencies", to="reservations.task"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Deletion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                (
                    "task",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deletions",
                        to="reservations.task",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(max_length=64, unique=True)),
                (
                    "members",
                    models.ManyToManyField(
                        related_name="teams", through="reservations.Membership", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="task",
            name="team",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="tasks",
                to="reservations.team",
            ),
        ),
        migrations.AddField(
            model_name="reservation",
            name="team",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="reservations.team",
            ),
        ),
        migrations.CreateModel(
            name="Quota",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("for_everyone", models.BooleanField(default=False)),
                ("weekly_gpu_seconds", models.PositiveBigIntegerField(blank=True, null=True)),
                ("gpus", models.PositiveIntegerField(blank=True, help_text="At once.", null=True)),
                (
                    "idle_gpus_exempt",
                    models.BooleanField(default=False, help_text="A task that starts now may go past `gpus`."),
                ),
                ("longest_seconds", models.PositiveIntegerField(blank=True, null=True)),
                (
                    "advance_gpu_seconds",
                    models.PositiveBigIntegerField(blank=True, help_text="Booked and not yet due.", null=True),
                ),
                ("storage_bytes", models.PositiveBigIntegerField(blank=True, null=True)),
                (
                    "user",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.OneToOneField(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.team",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="membership",
            name="team",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="memberships",
                to="reservations.team",
            ),
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("email", models.EmailField(max_length=254)),
                ("may_lend", models.BooleanField(default=False)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                ("expires_at", models.DateTimeField()),
                (
                    "inviter",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="reservations.team",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="host",
            name="borrowers",
            field=models.ManyToManyField(blank=True, related_name="borrowed_hosts", to="reservations.team"),
        ),
        migrations.AddField(
            model_name="host",
            name="team",
            field=models.ForeignKey(
                blank=True,
                help_text="Its owners own the host too.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="hosts",
                to="reservations.team",
            ),
        ),
        migrations.CreateModel(
            name="TerminalLogin",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(max_length=100)),
                ("digest", models.CharField(editable=False, max_length=64)),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="UnixAccount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=64)),
                (
                    "host",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="accounts",
                        to="reservations.host",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("file", models.FileField(upload_to="")),
                ("sha256", models.CharField(max_length=64)),
                ("size_bytes", models.PositiveBigIntegerField()),
                (
                    "received_bytes",
                    models.PositiveBigIntegerField(help_text="It reaches the size only once the hash has matched."),
                ),
                (
                    "unpacked_bytes",
                    models.PositiveBigIntegerField(blank=True, help_text="Set once checked as an archive.", null=True),
                ),
                (
                    "videos",
                    models.JSONField(blank=True, default=dict, help_text='Once read, as an "archive" or as a "file".'),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uploads", to=settings.AUTH_USER_MODEL
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Input",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.TextField()),
                ("unpack", models.BooleanField(default=False)),
                ("is_dataset", models.BooleanField(default=False, help_text="It is mounted under the name in `path`.")),
                (
                    "task",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="inputs", to="reservations.task"
                    ),
                ),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="inputs", to="reservations.upload"
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Dataset",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("name", models.CharField(max_length=64)),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="datasets",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        help_text="Shared with.",
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="reservations.team",
                    ),
                ),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="datasets", to="reservations.upload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Window",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[("lend", "Lend"), ("blackout", "Blackout")], default="lend", max_length=20
                    ),
                ),
                ("timezone", models.CharField(max_length=64)),
                ("start", models.CharField(max_length=40)),
                ("end", models.CharField(max_length=40)),
                ("rrule", models.CharField(blank=True, max_length=500)),
                (
                    "gpu_uuids",
                    models.JSONField(blank=True, help_text="No value means all of the host's GPUs.", null=True),
                ),
                (
                    "calendar",
                    models.CharField(
                        blank=True, help_text="The name of the one that it was imported from.", max_length=100
                    ),
                ),
                (
                    "occurrences",
                    models.JSONField(blank=True, default=list, help_text="That calendar's, in Unix seconds."),
                ),
                (
                    "host",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="windows", to="reservations.host"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Feed",
            fields=[
                (
                    "id",
                    models.CharField(
                        default=reservations.models.base.new_id,
                        editable=False,
                        max_length=20,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
                ("subject", models.CharField(choices=[("tasks", "Tasks"), ("hosts", "Hosts")], max_length=20)),
                ("digest", models.CharField(editable=False, max_length=64, unique=True)),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feeds",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("user", "subject"), name="one_feed_for_a_subject")],
            },
        ),
        migrations.AddConstraint(
            model_name="gpu",
            constraint=models.UniqueConstraint(fields=("host", "uuid"), name="gpu_uuid_unique"),
        ),
        migrations.AddConstraint(
            model_name="hourofuse",
            constraint=models.UniqueConstraint(fields=("host", "at"), name="one_total_for_an_hour"),
        ),
        migrations.AddIndex(
            model_name="lenttime",
            index=models.Index(fields=["host", "end"], name="lent_time_by_host"),
        ),
        migrations.AddIndex(
            model_name="meansample",
            index=models.Index(fields=["seconds", "at"], name="mean_by_age"),
        ),
        migrations.AddConstraint(
            model_name="meansample",
            constraint=models.UniqueConstraint(fields=("gpu", "seconds", "at"), name="one_mean_for_a_time"),
        ),
        migrations.AddConstraint(
            model_name="receipt",
            constraint=models.UniqueConstraint(fields=("user", "key"), name="receipt_key_unique"),
        ),
        migrations.AddConstraint(
            model_name="claim",
            constraint=models.CheckConstraint(
                condition=models.Q(("ends_at__gt", models.F("starts_at"))), name="claim_not_empty"
            ),
        ),
        migrations.AddIndex(
            model_name="sample",
            index=models.Index(fields=["gpu", "at"], name="sample_by_gpu"),
        ),
        migrations.AddConstraint(
            model_name="output",
            constraint=models.UniqueConstraint(fields=("task", "path"), name="output_path_unique"),
        ),
        migrations.AddConstraint(
            model_name="logchunk",
            constraint=models.UniqueConstraint(fields=("task", "end"), name="log_chunk_unique"),
        ),
        migrations.AddIndex(
            model_name="dependency",
            index=models.Index(condition=models.Q(("is_decided", False)), fields=["earlier"], name="dependency_open"),
        ),
        migrations.AddConstraint(
            model_name="deletion",
            constraint=models.UniqueConstraint(fields=("task", "path"), name="deletion_path_unique"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["user", "-created_at"], name="task_by_user"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["-created_at"], name="task_by_age"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["state", "plan_at"], name="task_by_state"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("closed_at", None)), fields=["user", "-created_at"], name="open_task_by_user"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(
                condition=models.Q(("closed_at__isnull", False)), fields=["user", "-closed_at"], name="task_by_end"
            ),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(fields=["user", "output_bytes"], name="task_output_by_user"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("parent__isnull", False)), fields=["parent"], name="part_by_array"),
        ),
        migrations.AddIndex(
            model_name="task",
            index=models.Index(condition=models.Q(("array_size__gt", 0)), fields=["closed_at"], name="array_by_end"),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(fields=["host", "stage"], name="reservation_by_host"),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(fields=["stage", "starts_at"], name="reservation_by_stage"),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(fields=["host", "kill_by"], name="reservation_by_last_moment"),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(
                fields=["user", "ended_at", "started_at", "charged_gpu_seconds"], name="reservation_by_user"
            ),
        ),
        migrations.AddIndex(
            model_name="reservation",
            index=models.Index(
                fields=["team", "ended_at", "started_at", "charged_gpu_seconds"], name="reservation_by_team"
            ),
        ),
        migrations.AddConstraint(
            model_name="reservation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("stage", "closed"), _negated=True), fields=("task",), name="one_open_reservation"
            ),
        ),
        migrations.AddConstraint(
            model_name="quota",
            constraint=models.UniqueConstraint(
                condition=models.Q(("for_everyone", True)), fields=("for_everyone",), name="one_quota_for_everyone"
            ),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("team", "user"), name="member_once"),
        ),
        migrations.AddConstraint(
            model_name="host",
            constraint=models.UniqueConstraint(
                condition=models.Q(("removed_at", None)), fields=("name",), name="host_name_unique"
            ),
        ),
        migrations.AddConstraint(
            model_name="unixaccount",
            constraint=models.UniqueConstraint(fields=("host", "user"), name="one_account_on_a_host"),
        ),
        migrations.AddConstraint(
            model_name="upload",
            constraint=models.UniqueConstraint(fields=("user", "sha256"), name="upload_once_for_each_user"),
        ),
        migrations.AddConstraint(
            model_name="dataset",
            constraint=models.UniqueConstraint(fields=("user", "name"), name="dataset_name_unique"),
        ),
    ]
