from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def copy_file_certificates(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Keep the certificate of each film that has or had files, since its NFO may have been deleted."""
    films = apps.get_model("recommender", "Film").objects.using(schema_editor.connection.alias)
    without_files = films.filter(folder=None, signature="", sources=None)
    borrowing = films.filter(doubt__borrowed=models.F("certificate"))
    films.exclude(pk__in=without_files).exclude(pk__in=borrowing).update(
        file_certificate=models.F("certificate")
    )


class Migration(migrations.Migration):
    dependencies = [
        ("recommender", "0002_libraries_and_previews"),
    ]

    operations = [
        migrations.AddField(
            model_name="film",
            name="catalogue_certificate",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="film",
            name="catalogue_runtime",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="film",
            name="file_certificate",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="film",
            name="merge_record",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="film",
            name="overridden_certificate",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="film",
            name="overridden_floors",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="film",
            name="set_certificate",
            field=models.TextField(default=""),
        ),
        migrations.AddField(
            model_name="film",
            name="video_length",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="film",
            name="waived_blockers",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="score",
            name="blockers",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="score",
            name="is_waiting",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="action",
            name="axis",
            field=models.TextField(default=""),
        ),
        migrations.RunPython(copy_file_certificates, migrations.RunPython.noop),
        migrations.RemoveField(
            model_name="doubt",
            name="borrowed",
        ),
    ]
