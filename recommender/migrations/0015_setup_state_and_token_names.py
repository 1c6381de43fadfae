import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0014_inbox_and_checklists"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="SetupState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "step",
                    models.CharField(
                        choices=[
                            ("children", "children"),
                            ("libraries", "libraries"),
                            ("server", "server"),
                            ("screening", "screening"),
                        ],
                        default="children",
                        max_length=12,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="token",
            name="name",
            field=models.CharField(default="", max_length=60),
        ),
        migrations.AddConstraint(
            model_name="token",
            constraint=models.UniqueConstraint(
                condition=models.Q(("name", ""), _negated=True),
                fields=("profile", "name"),
                name="unique_token_profile_name",
            ),
        ),
        migrations.AddField(
            model_name="setupstate",
            name="account",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="setup_state",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
    ]
