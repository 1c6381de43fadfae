from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def invalidate_derived_data(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Delete the scores, whose format has changed, and make the next scan read every NFO again.

    The empty version makes the start-up import withhold and queue the films that need a score.
    """
    database = schema_editor.connection.alias
    apps.get_model("recommender", "Score").objects.using(database).all().delete()
    apps.get_model("recommender", "CatalogueState").objects.using(database).update(seed_catalogue_version="")
    apps.get_model("recommender", "Film").objects.using(database).exclude(directory=None).update(signature="")


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0005_profile_ages"),
    ]

    operations = [
        migrations.AddField("film", "nfo_facts", models.JSONField(default=list)),
        migrations.AddField("film", "discarded_nfo_facts", models.JSONField(default=list)),
        migrations.AddField("film", "has_nfo_reason", models.BooleanField(default=False)),
        migrations.AddField("film", "admin_topics", models.JSONField(default=dict)),
        migrations.AddField("film", "overridden_topics", models.JSONField(default=dict)),
        migrations.AddField("score", "topics", models.JSONField(default=list)),
        migrations.AddField("score", "descriptors", models.JSONField(default=list)),
        migrations.AddField("score", "observations", models.JSONField(default=dict)),
        migrations.RunPython(invalidate_derived_data, migrations.RunPython.noop),
    ]
