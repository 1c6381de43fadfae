import json
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from classifiers.core.errors import UnreadableFileError
from recommender.importers.ratings import RatingMatcher, read_rating_file
from recommender.library.titles import format_film_name, replace_unprintable_characters
from recommender.management.base import MatineeCommand, add_policy_arguments, build_context_from_options
from recommender.queries.film_lists import FilmFilters, FilmList, FilmListQuery
from recommender.queries.film_summaries import build_film_summaries
from recommender.queries.ranking import UserPreferences, build_rating_history

SUMMARY_BATCH_SIZE = 500


class Command(MatineeCommand):
    help = "Ranks the catalogue for each FILE, one person's rating export, and stores nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE")
        add_policy_arguments(parser)
        parser.add_argument("--count", type=int, default=10, metavar="N")
        parser.add_argument("--owned", action="store_true", help="only films in the library")
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["count"] < 1:
            raise CommandError("--count must be 1 or more.")
        access = build_context_from_options(options)
        matcher = RatingMatcher()
        errors = []
        for path in options["files"]:
            result: dict[str, Any] = {"path": path, "films": [], "skipped": [], "problems": []}
            try:
                matches = matcher.match_rows(read_rating_file(Path(path)))
            except UnreadableFileError as error:
                result["problems"] = [replace_unprintable_characters(f"{path}: {error}")]
                errors += result["problems"]
            else:
                ratings = ((film_id, row.stars, row.time) for film_id, row in matches.ratings.items())
                preferences = UserPreferences(
                    access.catalogue,
                    {"": build_rating_history(access.catalogue.metadata, ratings)},
                    list(matches.marks.items()),
                )
                list_query = FilmListQuery(access, FilmFilters(owned=options["owned"]), preferences)
                result["films"] = _list_top_films(list_query, options["count"])
                result["skipped"] = matches.skipped
            self.stdout.write(json.dumps(result) if options["json"] else _format_result(result))
        if errors:
            raise CommandError("\n".join(errors))


def _list_top_films(list_query: FilmListQuery, count: int) -> list[dict[str, Any]]:
    rows = list_query.get_sorted_rows(FilmList.RECOMMENDED)[:count].tolist()
    return [
        {
            "imdb_id": summary.film.imdb_id,
            "title": summary.film.title,
            "year": summary.film.year,
            "reason": summary.ranking_reason,
            "verdict": summary.verdict.name,
            "owned": summary.film.owned,
        }
        for batch in (
            rows[start : start + SUMMARY_BATCH_SIZE] for start in range(0, len(rows), SUMMARY_BATCH_SIZE)
        )
        for summary in build_film_summaries(list_query.access, batch, list_query.get_ranking_reasons(batch))
    ]


def _format_result(result: dict[str, Any]) -> str:
    lines = [f"{result['path']}:"]
    for rank, film in enumerate(result["films"], 1):
        suffix = " (unscreened)" if film["verdict"] == "unscreened" else ""
        lines.append(f"{rank:4}. {format_film_name(film['title'], film['year'])}{suffix}. {film['reason']}.")
    lines += [f"  skipped {reason}" for reason in result["skipped"]]
    return "\n".join(map(replace_unprintable_characters, lines))
