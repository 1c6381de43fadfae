import json
from argparse import BooleanOptionalAction
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from classifiers.core.concurrency import limit_blas_threads
from classifiers.core.formatting import format_timestamp
from classifiers.topics.types import Topic
from recommender.library.titles import replace_unprintable_characters
from recommender.management.base import (
    MatineeCommand,
    add_policy_arguments,
    build_policy_from_options,
    create_progress_bar,
    create_progress_callback,
    find_profile_from_options,
)
from recommender.management.path_screening import PathScreener
from recommender.verdicts.assessment import AssessmentStatus


class Command(MatineeCommand):
    help = "Screens each PATH as one film, and stores nothing."
    uses_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "paths",
            nargs="+",
            metavar="PATH",
            help="a film's, a series' or a season's directory, or a video, subtitle, poster or reviews file",
        )
        add_policy_arguments(parser)
        parser.add_argument(
            "--transcribe",
            action=BooleanOptionalAction,
            help="whether to transcribe a video that has no English subtitles, which takes minutes; "
            "by default a directory's film is transcribed, and a lone video is not",
        )
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")

    def handle(self, *args: Any, **options: Any) -> None:
        policy, errors = build_policy_from_options(options, find_profile_from_options(options)), []
        with create_progress_bar("Screening", "film", len(options["paths"])) as progress:
            screener = PathScreener(
                policy, partial(create_progress_callback, progress), options["transcribe"]
            )
            with limit_blas_threads(), closing(screener.screen_paths(options["paths"])) as results:
                for result in results:
                    progress.clear()
                    self.stdout.write(json.dumps(result) if options["json"] else _format_result(result))
                    self.stdout.flush()
                    progress.update()
                    if result["status"] == AssessmentStatus.FAILED:
                        errors += result["problems"]
        if errors:
            raise CommandError("\n".join(errors))


def _format_result(result: dict[str, Any]) -> str:
    verdict = result["verdict"].replace("_", " ") + (", unsure" if result["unsure"] else "")
    score = "" if result["fuzzy"] is None else f"score {result['fuzzy']:g}, "
    is_estimate_only = result["estimated"] and result["status"] == AssessmentStatus.UNSCREENED
    status = "estimated" if is_estimate_only else result["status"]
    lines = [f"{result['path']}: {verdict} ({score}{status})", f"  {result['reason']}"]
    if result["genres"]:
        estimated_suffix = " (estimated)" if result["genres_estimated"] else ""
        lines.append(f"  Genres{estimated_suffix}: {', '.join(result['genres'])}")
    if result["age"] is not None:
        lines.append(f"  Age: {result['age']}")
    for category, explanation in (result["explanations"] or {}).items():
        if explanation is None:
            lines.append(f"  {category.capitalize()}: unknown")
            continue
        level, (low, high) = result["levels"][category], result["ranges"][category]
        lines.append(
            f"  {category.capitalize()} {level:.1f} ({low:.1f}-{high:.1f}). {explanation['sentence']}"
        )
    for topic in result["topics"]:
        lines.append(
            f"  Topic: {Topic(topic['topic']).label}, {topic['probability']:.0%} likely. {topic['sentence']}"
        )
        lines += [f"    {format_timestamp(line['start'])} {line['text']}".rstrip() for line in topic["lines"]]
    if result["levels"] or result["topics"]:
        lines.append("  A topic that is not listed may still be in the film.")
    if counts := Counter(f"{entry['label']} ({entry['source']})" for entry in result["evidence"]):
        lines.append(f"  Flags: {', '.join(f'{count} {label}' for label, count in counts.most_common())}")
    lines += [
        f"  {Path(episode['path']).name}: {episode['verdict'].replace('_', ' ')} ({episode['status']})"
        for episode in result.get("episodes", ())
    ]
    lines += [f"  Problem: {problem}" for problem in result["problems"]]
    return "\n".join(map(replace_unprintable_characters, lines))
