"""Add the inbox, undoable decisions and checklists. Titles that are already owned are not new."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

ACKNOWLEDGE_OWNED_TITLES_SQL = """
    INSERT INTO recommender_acknowledgement (account_id, film_id)
    SELECT account.id, film.id FROM auth_user account CROSS JOIN recommender_film film
    WHERE film.directory IS NOT NULL AND film.series_id IS NULL AND NOT film.is_sample
"""


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0013_clean_copy_ignored_spans"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterField(
            model_name="job",
            name="stage",
            field=models.CharField(
                choices=[
                    ("upload", "upload"),
                    ("scan", "scan"),
                    ("text", "text"),
                    ("levels", "levels"),
                    ("desk", "desk"),
                    ("taste", "taste"),
                    ("preview", "preview"),
                    ("clean_copy", "clean_copy"),
                    ("tracks", "tracks"),
                    ("video", "video"),
                    ("feature", "feature"),
                    ("segment", "segment"),
                    ("speech", "speech"),
                    ("flashing", "flashing"),
                ],
                default="",
                max_length=12,
            ),
        ),
        migrations.CreateModel(
            name="Checklist",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("age", models.PositiveSmallIntegerField(default=3)),
                ("input_digest", models.CharField(max_length=32)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="checklists",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "profile",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="recommender.profile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DecisionBatch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("description", models.TextField()),
                ("changes", models.JSONField(default=list)),
                ("acknowledged_ids", models.JSONField(default=list)),
                ("is_undone", models.BooleanField(default=False)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="decision_batches",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UploadedTitle",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.TextField()),
                ("year", models.PositiveSmallIntegerField(null=True)),
                ("certificate", models.TextField(default="")),
                ("runtime", models.FloatField(null=True)),
                ("file_name", models.TextField()),
                ("content", models.BinaryField()),
                ("screened_version", models.TextField(default="")),
                ("inputs", models.BinaryField(default=b"")),
                ("combined_certificate", models.TextField(default="")),
                ("problems", models.JSONField(default=list)),
                ("attempt_count", models.PositiveSmallIntegerField(default=0)),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="uploaded_titles",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ChecklistEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField()),
                ("note", models.TextField(default="")),
                ("candidate_ids", models.JSONField(default=list)),
                ("is_skipped", models.BooleanField(default=False)),
                (
                    "checklist",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="entries",
                        to="recommender.checklist",
                    ),
                ),
                (
                    "film",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="recommender.film",
                    ),
                ),
                (
                    "upload",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="entries",
                        to="recommender.uploadedtitle",
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Acknowledgement",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "account",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="acknowledgements",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="acknowledgements",
                        to="recommender.film",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("account", "film"), name="unique_acknowledgement_account_film"
                    )
                ],
            },
        ),
        migrations.RunSQL(ACKNOWLEDGE_OWNED_TITLES_SQL, migrations.RunSQL.noop),
    ]
