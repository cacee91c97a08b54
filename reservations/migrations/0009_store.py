"""The tables of the store, of live copies and of shares."""

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import reservations.models.base


class Migration(migrations.Migration):
    dependencies = [
        ("reservations", "0008_links_and_modes_of_outputs"),
    ]

    operations = [
        migrations.CreateModel(
            name="Content",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sha256", models.CharField(max_length=64)),
                ("size_bytes", models.PositiveBigIntegerField()),
                ("stored_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "is_damaged",
                    models.BooleanField(
                        default=False, help_text="It then counts as missing, so senders send it again."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="KeptContent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ],
        ),
        migrations.CreateModel(
            name="LiveCopy",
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
                ("attempt", models.PositiveIntegerField()),
                (
                    "paths",
                    models.JSONField(
                        blank=True, help_text="The files whose contents are wanted. Null means all.", null=True
                    ),
                ),
                ("manifest", models.BinaryField(default=b"")),
                ("notes", models.JSONField(blank=True, default=list)),
                ("problem", models.TextField(blank=True, help_text="Why it will not come, or is gone.")),
                (
                    "taken_at",
                    models.DateTimeField(blank=True, help_text="Null until the host has answered.", null=True),
                ),
                ("used_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Mention",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
            ],
        ),
        migrations.CreateModel(
            name="Pack",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("size_bytes", models.PositiveBigIntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "is_retired",
                    models.BooleanField(db_index=True, default=False, help_text="No content is in it any more."),
                ),
                (
                    "last_lease_id",
                    models.PositiveBigIntegerField(
                        blank=True,
                        help_text="The last lease that may need it. It is set just after it is retired.",
                        null=True,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="PartialContent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("sha256", models.CharField(max_length=64)),
                ("size_bytes", models.PositiveBigIntegerField()),
                ("received_bytes", models.PositiveBigIntegerField(default=0)),
                ("renewed_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Extent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.PositiveBigIntegerField(help_text="Where it begins in the content.")),
                ("offset", models.PositiveBigIntegerField(help_text="Where it begins in the pack.")),
                ("size_bytes", models.PositiveBigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ReadLease",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("expires_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Share",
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
            ],
            options={
                "ordering": ["created_at", "pk"],
            },
        ),
        migrations.CreateModel(
            name="UnmergedChanges",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("manifest", models.BinaryField()),
                (
                    "is_last",
                    models.BooleanField(
                        default=False, help_text="The last batch of a result has its links and folders."
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.RemoveConstraint(
            model_name="upload",
            name="upload_once_for_each_user",
        ),
        migrations.AddField(
            model_name="host",
            name="takes_manifests",
            field=models.BooleanField(default=False, help_text="An older agent sends and gets archives instead."),
        ),
        migrations.AddField(
            model_name="taskprogram",
            name="dataset_paths",
            field=models.JSONField(blank=True, default=dict, help_text="Places in the folder, by data set's name."),
        ),
        migrations.AddField(
            model_name="outputlayout",
            name="torn_folders",
            field=models.JSONField(blank=True, default=list, help_text="A task that resumes does not get these."),
        ),
        migrations.AddField(
            model_name="task",
            name="input_file_count",
            field=models.PositiveIntegerField(default=0, help_text="In those of its inputs that are folders."),
        ),
        migrations.AddField(
            model_name="upload",
            name="entry_count",
            field=models.PositiveIntegerField(default=0, help_text="Of a folder."),
        ),
        migrations.AddField(
            model_name="upload",
            name="is_folder",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="upload",
            name="tar_sha256",
            field=models.CharField(blank=True, help_text="Of a folder, once an older agent needs it.", max_length=64),
        ),
        migrations.AddField(
            model_name="user",
            name="files_version",
            field=models.PositiveIntegerField(
                default=0,
                editable=False,
                help_text="It rises when they delete files, which empties their caches on hosts.",
            ),
        ),
        migrations.CreateModel(
            name="WholePage",
            fields=[
                (
                    "content",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="whole_page",
                        serialize=False,
                        to="reservations.content",
                    ),
                ),
                ("entry_count", models.PositiveIntegerField()),
                ("size_bytes", models.PositiveBigIntegerField(help_text="Of its files together.")),
                ("first_path", models.TextField()),
                ("last_path", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="content",
            name="user",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="contents",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="output",
            name="content",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="outputs",
                to="reservations.content",
            ),
        ),
        migrations.AddField(
            model_name="upload",
            name="content",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="uploads",
                to="reservations.content",
            ),
        ),
        migrations.AddIndex(
            model_name="output",
            index=models.Index(fields=["content", "task"], name="output_by_content"),
        ),
        migrations.AddConstraint(
            model_name="upload",
            constraint=models.UniqueConstraint(
                fields=("user", "sha256", "is_folder"), name="upload_once_for_each_user_and_kind"
            ),
        ),
        migrations.AddField(
            model_name="keptcontent",
            name="content",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="kept_for",
                to="reservations.content",
            ),
        ),
        migrations.AddField(
            model_name="keptcontent",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="kept_contents", to="reservations.task"
            ),
        ),
        migrations.AddField(
            model_name="livecopy",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="live_copies", to="reservations.task"
            ),
        ),
        migrations.AddField(
            model_name="keptcontent",
            name="live_copy",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="kept_contents",
                to="reservations.livecopy",
            ),
        ),
        migrations.AddField(
            model_name="mention",
            name="content",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="mentioned_by", to="reservations.content"
            ),
        ),
        migrations.AddField(
            model_name="mention",
            name="manifest",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="mentions",
                to="reservations.content",
            ),
        ),
        migrations.AddField(
            model_name="pack",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="packs", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="partialcontent",
            name="task",
            field=models.ForeignKey(
                blank=True,
                help_text="If its host sends it.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="partial_contents",
                to="reservations.task",
            ),
        ),
        migrations.AddField(
            model_name="partialcontent",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="partial_contents",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="extent",
            name="content",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="extents",
                to="reservations.content",
            ),
        ),
        migrations.AddField(
            model_name="extent",
            name="pack",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="extents", to="reservations.pack"
            ),
        ),
        migrations.AddField(
            model_name="extent",
            name="partial",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="extents",
                to="reservations.partialcontent",
            ),
        ),
        migrations.AddField(
            model_name="readlease",
            name="user",
            field=models.ForeignKey(
                blank=True,
                help_text="A backup reads everyone's.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="shares", to="reservations.task"
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="team",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="reservations.team",
            ),
        ),
        migrations.AddField(
            model_name="share",
            name="user",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="unmergedchanges",
            name="task",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="unmerged_changes", to="reservations.task"
            ),
        ),
        migrations.AddIndex(
            model_name="content",
            index=models.Index(fields=["user", "size_bytes"], name="content_size_by_user"),
        ),
        migrations.AddConstraint(
            model_name="content",
            constraint=models.UniqueConstraint(fields=("user", "sha256"), name="content_once_for_each_user"),
        ),
        migrations.AddIndex(
            model_name="keptcontent",
            index=models.Index(fields=["content", "task", "live_copy"], name="kept_by_content"),
        ),
        migrations.AddConstraint(
            model_name="mention",
            constraint=models.UniqueConstraint(fields=("manifest", "content"), name="mention_once"),
        ),
        migrations.AddConstraint(
            model_name="share",
            constraint=models.UniqueConstraint(fields=("task", "user"), name="share_once_for_each_user"),
        ),
        migrations.AddConstraint(
            model_name="share",
            constraint=models.UniqueConstraint(fields=("task", "team"), name="share_once_for_each_team"),
        ),
    ]
