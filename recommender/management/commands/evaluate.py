import json
from dataclasses import asdict
from importlib import import_module
from typing import Any

from django.core.management.base import CommandParser

from classifiers.training import TRAINABLE_MODELS
from classifiers.training.metrics import Metric
from recommender.management.base import MatineeCommand, add_data_directory_argument
from recommender.verdicts.assessment import build_catalogue_assessment, load_catalogue_entry
from recommender.verdicts.decision import ContentPolicy, compute_verdict


class Command(MatineeCommand):
    help = "Prints a shipped model's metrics and its baselines."
    uses_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("model", choices=TRAINABLE_MODELS)
        add_data_directory_argument(parser)
        parser.add_argument("--json", action="store_true", help="print one JSON object")

    def handle(self, *args: Any, **options: Any) -> None:
        metrics = import_module(f"classifiers.training.{options['model']}.evaluate").evaluate_model(
            options["data"]
        )
        if options["model"] == "levels":
            from classifiers.training.levels.ages import measure_family_recall

            metrics = [*metrics, measure_family_recall(options["data"], _compute_catalogue_age)]
        if options["json"]:
            values = {metric.key: metric.value for metric in metrics}
            report = {"model": options["model"], **values, "figures": [asdict(metric) for metric in metrics]}
            # JSON has no NaN, so the round trip converts it to null.
            self.stdout.write(
                json.dumps(json.loads(json.dumps(report, default=float), parse_constant=lambda _: None))
            )
        else:
            self.stdout.write("\n".join(map(_format_metric, metrics)))


def _compute_catalogue_age(imdb_id: str) -> int | None:
    entry = load_catalogue_entry(imdb_id)
    return compute_verdict(build_catalogue_assessment(entry), ContentPolicy()).age if entry else None


def _format_metric(metric: Metric) -> str:
    interval = f" [{metric.interval[0]:.3f}, {metric.interval[1]:.3f}]" if metric.interval else ""
    lines = [f"{metric.title}: {metric.value:.3f}{interval} (n = {metric.count:,})"]
    lines += [f"    {name}: {value:.3f}" for name, value in metric.baselines.items()]
    return "\n".join(lines + ([f"    {metric.note}"] if metric.note else []))
