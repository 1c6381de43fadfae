import django.core.validators
import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Attempts",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("count", models.PositiveIntegerField(default=0)),
                ("latest", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="CatalogueState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("listing", models.CharField(default="", max_length=32)),
                ("scores", models.BigIntegerField(default=0)),
                ("taste", models.CharField(default="", max_length=32)),
                ("starter_version", models.TextField(default="")),
            ],
        ),
        migrations.CreateModel(
            name="Evidence",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "axis",
                    models.CharField(
                        choices=[
                            ("violence", "violence"),
                            ("language", "language"),
                            ("fright", "fright"),
                            ("sex", "sex"),
                        ],
                        default="",
                        max_length=12,
                    ),
                ),
                ("label", models.TextField()),
                ("score", models.FloatField()),
                ("start", models.FloatField(null=True)),
                ("end", models.FloatField(null=True)),
                ("text", models.TextField(default="")),
                ("boxes", models.JSONField(default=list)),
                (
                    "ruling",
                    models.CharField(
                        choices=[("open", "open"), ("confirmed", "confirmed"), ("dismissed", "dismissed")],
                        default="open",
                        max_length=12,
                    ),
                ),
                ("context", models.JSONField(default=list)),
                ("decisive", models.BooleanField(default=False)),
            ],
            options={
                "ordering": ["start", "label", "text"],
            },
        ),
        migrations.CreateModel(
            name="Film",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.TextField()),
                ("key", models.TextField(db_index=True)),
                ("year", models.PositiveSmallIntegerField(null=True)),
                ("imdb_id", models.CharField(max_length=12, null=True, unique=True)),
                ("movielens_id", models.PositiveIntegerField(null=True, unique=True)),
                ("genres", models.JSONField(default=list)),
                ("certificate", models.TextField(default="")),
                ("plot", models.TextField(default="")),
                ("runtime", models.FloatField(null=True)),
                ("folder", models.TextField(null=True, unique=True)),
                ("is_sample", models.BooleanField(default=False)),
                ("problems", models.JSONField(default=list)),
                ("starter", models.JSONField(null=True)),
                ("set_levels", models.JSONField(default=dict)),
                (
                    "original",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="copies",
                        to="recommender.film",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TasteModel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("version", models.TextField()),
                ("weights", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Score",
            fields=[
                (
                    "film",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="score",
                        serialize=False,
                        to="recommender.film",
                    ),
                ),
                ("version", models.TextField()),
                ("revision", models.BigIntegerField(db_index=True, default=0)),
                ("status", models.CharField(max_length=12)),
                ("problems", models.JSONField(default=list)),
                ("estimate", models.JSONField(null=True)),
                ("estimated", models.BooleanField(default=False)),
                ("inputs", models.BinaryField()),
            ],
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("batch", models.UUIDField(db_index=True)),
                ("admin_name", models.TextField()),
                ("at", models.DateTimeField(auto_now_add=True)),
                ("axis", models.CharField(default="", max_length=12)),
                ("subject", models.TextField()),
                ("before", models.CharField(max_length=12)),
                ("after", models.CharField(max_length=12)),
                ("undone", models.BooleanField(default=False)),
                ("is_undo", models.BooleanField(default=False)),
                (
                    "admin",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "evidence",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="recommender.evidence",
                    ),
                ),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="actions",
                        to="recommender.film",
                    ),
                ),
            ],
            options={
                "ordering": ["-pk"],
            },
        ),
        migrations.CreateModel(
            name="Pin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.TextField()),
                (
                    "account",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="pin",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Profile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=40)),
                ("preset", models.CharField(blank=True, default="child", max_length=12)),
                (
                    "violence",
                    models.PositiveSmallIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(10)]
                    ),
                ),
                (
                    "language",
                    models.PositiveSmallIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(10)]
                    ),
                ),
                (
                    "fright",
                    models.PositiveSmallIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(10)]
                    ),
                ),
                (
                    "sex",
                    models.PositiveSmallIntegerField(
                        default=0, validators=[django.core.validators.MaxValueValidator(10)]
                    ),
                ),
                ("certificate", models.CharField(blank=True, default="", max_length=20)),
                ("rules", models.CharField(default="household", max_length=12)),
                ("locked", models.BooleanField(default=False)),
                (
                    "account",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="profiles",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Override",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("allowed", models.BooleanField()),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="overrides",
                        to="recommender.film",
                    ),
                ),
                (
                    "profile",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="overrides",
                        to="recommender.profile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Opinion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stars", models.FloatField(null=True)),
                ("timestamp", models.FloatField(null=True)),
                (
                    "mark",
                    models.CharField(
                        choices=[("watchlist", "watchlist"), ("seen", "seen"), ("unwanted", "unwanted")],
                        default="",
                        max_length=12,
                    ),
                ),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="opinions",
                        to="recommender.film",
                    ),
                ),
                (
                    "profile",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="opinions",
                        to="recommender.profile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rating",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rater", models.PositiveIntegerField()),
                ("stars", models.FloatField()),
                ("timestamp", models.BigIntegerField()),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="ratings",
                        to="recommender.film",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("verdict", models.TextField()),
                ("text", models.TextField()),
                ("at", models.DateTimeField(auto_now=True)),
                ("closed", models.BooleanField(default=False)),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reports",
                        to="recommender.film",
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
            options={
                "ordering": ["pk"],
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("text", models.TextField()),
                ("digest", models.CharField(max_length=32)),
                ("stars", models.FloatField(null=True)),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="reviews",
                        to="recommender.film",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Source",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("trailer", "trailer"),
                            ("feature", "feature"),
                            ("subtitles", "subtitles"),
                            ("reviews", "reviews"),
                            ("poster", "poster"),
                        ],
                        default="",
                        max_length=12,
                    ),
                ),
                ("path", models.TextField(default="")),
                ("fingerprint", models.TextField()),
                ("read_fingerprint", models.TextField(default="")),
                ("read_version", models.TextField(default="")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("whole", "whole"),
                            ("partial", "partial"),
                            ("foreign", "foreign"),
                            ("blank", "blank"),
                            ("failed", "failed"),
                        ],
                        default="",
                        max_length=12,
                    ),
                ),
                ("problem", models.TextField(default="")),
                ("size", models.PositiveIntegerField(default=0)),
                ("duration", models.FloatField(null=True)),
                ("background", models.FloatField(default=0.0)),
                ("features", models.JSONField(default=dict)),
                (
                    "film",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sources",
                        to="recommender.film",
                    ),
                ),
            ],
            options={
                "ordering": ["path"],
            },
        ),
        migrations.CreateModel(
            name="Picture",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("jpeg", models.BinaryField()),
                (
                    "evidence",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="picture",
                        to="recommender.evidence",
                    ),
                ),
                (
                    "poster",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="picture",
                        to="recommender.source",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="evidence",
            name="source",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="evidence", to="recommender.source"
            ),
        ),
        migrations.CreateModel(
            name="Token",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("created", models.DateTimeField(auto_now_add=True)),
                (
                    "profile",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tokens",
                        to="recommender.profile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "stage",
                    models.CharField(
                        choices=[
                            ("text", "text"),
                            ("levels", "levels"),
                            ("desk", "desk"),
                            ("taste", "taste"),
                            ("video", "video"),
                        ],
                        default="",
                        max_length=12,
                    ),
                ),
                ("requests", models.PositiveIntegerField(default=0)),
                ("owner", models.CharField(default="", max_length=32)),
                ("leased_until", models.DateTimeField(null=True)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(default="")),
                (
                    "film",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="recommender.film",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["stage", "attempts", "id"], name="job_order")],
                "constraints": [
                    models.UniqueConstraint(fields=("film", "stage"), name="one_job_for_a_stage"),
                    models.UniqueConstraint(
                        condition=models.Q(("film", None)), fields=("stage",), name="one_job_for_all"
                    ),
                ],
            },
        ),
        migrations.AddConstraint(
            model_name="profile",
            constraint=models.UniqueConstraint(fields=("account", "name"), name="one_profile_of_a_name"),
        ),
        migrations.AddConstraint(
            model_name="override",
            constraint=models.UniqueConstraint(fields=("profile", "film"), name="one_override_for_a_film"),
        ),
        migrations.AddConstraint(
            model_name="opinion",
            constraint=models.UniqueConstraint(fields=("profile", "film"), name="one_opinion_of_a_film"),
        ),
        migrations.AddConstraint(
            model_name="rating",
            constraint=models.UniqueConstraint(fields=("rater", "film"), name="one_rating_for_a_film"),
        ),
        migrations.AddConstraint(
            model_name="review",
            constraint=models.UniqueConstraint(fields=("film", "digest"), name="one_copy_of_a_review"),
        ),
        migrations.AddConstraint(
            model_name="source",
            constraint=models.UniqueConstraint(fields=("film", "path"), name="one_source_for_a_path"),
        ),
        migrations.AddIndex(
            model_name="evidence",
            index=models.Index(fields=["ruling", "-decisive", "source", "start"], name="desk_order"),
        ),
    ]
