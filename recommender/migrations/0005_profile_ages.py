"""Add the birth month, substances limit, caution and avoided topics. Stored profiles keep their verdicts."""

import django.core.validators
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0004_standard_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="profile",
            name="avoided_topics",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="profile",
            name="birth_month",
            field=models.DateField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="profile",
            name="caution",
            field=models.CharField(
                choices=[("careful", "careful"), ("balanced", "balanced"), ("relaxed", "relaxed")],
                default="balanced",
                max_length=12,
            ),
        ),
        migrations.AddField(
            model_name="profile",
            name="limit_adjustments",
            field=models.JSONField(blank=True, default=dict),
        ),
        migrations.AddField(
            model_name="profile",
            name="substances",
            field=models.PositiveSmallIntegerField(
                default=10, validators=[django.core.validators.MaxValueValidator(10)]
            ),
        ),
    ]
