"""Read estimates from the shipped catalogue. The next import sets `is_in_catalogue`."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recommender", "0006_topics_and_nfo_facts")]

    operations = [
        migrations.RemoveField("film", "seed_estimate"),
        migrations.AddField("film", "is_in_catalogue", models.BooleanField(default=False)),
    ]
