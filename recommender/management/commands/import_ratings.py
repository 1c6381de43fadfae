from pathlib import Path
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError, CommandParser

from classifiers.core.errors import UnreadableFileError
from recommender.access.authentication import get_or_create_default_profile
from recommender.access.context import find_profile_by_name
from recommender.importers.ratings import import_ratings, read_rating_file
from recommender.management.base import MatineeCommand
from recommender.models import Profile


class Command(MatineeCommand):
    help = "Adds one person's IMDb, Letterboxd or MovieLens ratings to a profile."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path)
        parser.add_argument(
            "--to", metavar="[ACCOUNT/]PROFILE", help="default: the first admin's own profile"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            rating_file = read_rating_file(options["file"])
        except UnreadableFileError as error:
            raise CommandError(f"{options['file']}: {error}") from error
        profile = find_profile_by_name(options["to"]) if options["to"] else _get_first_admin_profile()
        self.write_import_summary(import_ratings(rating_file, profile), options)
        self.stdout.write(f"They are the ratings of the profile {profile}.")


def _get_first_admin_profile() -> Profile:
    """Return the first admin's default profile, or an ownerless profile that the first admin will adopt."""
    if admin := User.objects.filter(is_staff=True).order_by("pk").first():
        return get_or_create_default_profile(admin)
    return Profile.objects.get_or_create(account=None, defaults={"name": "Me", "preset": "adult"})[0]
