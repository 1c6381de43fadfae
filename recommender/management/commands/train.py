from typing import Any

from django.core.management.base import CommandParser
from django.utils.module_loading import import_string

from classifiers.core.model_store import get_weights_path
from classifiers.training import TRAINABLE_MODELS
from recommender.management.base import MatineeCommand, add_data_directory_argument

CATALOGUE_WRITERS = (
    "classifiers.training.catalogue.facts.write_catalogue_facts",
    "classifiers.training.levels.train.write_catalogue_estimates",
    "classifiers.training.topics.train.write_catalogue_topics",
    "classifiers.training.ranking.train.write_catalogue_vectors",
)
"""The functions that write the catalogue's files. Each takes the data directory."""


class Command(MatineeCommand):
    help = "Retrains a shipped model, or rebuilds the catalogue from the trained models."
    uses_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("model", choices=(*TRAINABLE_MODELS, "catalogue"))
        add_data_directory_argument(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        name = options["model"]
        is_catalogue = name == "catalogue"
        for path in CATALOGUE_WRITERS if is_catalogue else [f"classifiers.training.{name}.train.train_model"]:
            import_string(path)(options["data"])
        self.stdout.write(
            f"Rebuilt {name} in {get_weights_path(name).parent}. `reindex` applies it to the catalogue."
        )
