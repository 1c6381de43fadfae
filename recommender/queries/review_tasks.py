"""Query the stored review tasks, and name the profiles whose verdicts they would change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from django.db.models import F, Q

from classifiers.core.formatting import format_timestamp, join_words
from classifiers.core.types import ReviewStatus
from recommender.access.context import OVERRIDES_SQL
from recommender.models import Film, FindingRecord, Profile, ReviewTask
from recommender.models.jobs import fetch_rows
from recommender.queries.scenes import Scene, group_into_scenes, select_scene_fields
from recommender.verdicts.decision import ContentPolicy

MAX_LISTED_NAMES = 4


def group_profiles_by_policy() -> dict[ContentPolicy, list[Profile]]:
    """Return the profiles of active accounts whose policy can withhold a film."""
    profiles_by_policy = defaultdict(list)
    for profile in Profile.objects.exclude(account__is_active=False).select_related("account"):
        if (policy := profile.policy).has_limits:
            profiles_by_policy[policy].append(profile)
    return dict(profiles_by_policy)


@dataclass
class VerdictEffect:
    """How giving `review_status` to `scenes` would change the film's verdict for some profiles."""

    review_status: str
    needs_all_scenes: bool
    scenes: list[Scene]
    profile_names: list[str] = field(default_factory=list, compare=False)

    @property
    def id_list(self) -> str:
        return ",".join(scene.id_list for scene in self.scenes)

    def format_sentence(self, displayed_scene_count: int) -> str:
        """Return the effect in words. Scenes are identified by time, unless no others are displayed."""
        count, nouns = len(self.scenes), {scene.noun for scene in self.scenes}
        noun = nouns.pop() if len(nouns) == 1 else "scene"
        if count == displayed_scene_count:
            subject = f"this {noun}" if count == 1 else f"these {count} {noun}s"
        else:
            positions = [
                f"the {scene.noun}" if scene.start is None else format_timestamp(scene.start)
                for scene in self.scenes
            ]
            subject = join_words(positions)
            if self.scenes[0].start is not None:
                subject = f"the {noun}{'s' * (count > 1)} at {subject}"
        if count > 1 and not self.needs_all_scenes:
            subject = f"{'either' if count == 2 else 'any one'} of {subject}"
        names = self.profile_names
        if len(names) > MAX_LISTED_NAMES:
            names = [*names[: MAX_LISTED_NAMES - 1], f"{len(names) - MAX_LISTED_NAMES + 1} others"]
        if self.review_status == ReviewStatus.DISMISSED:
            return f"Dismissing {subject} would let {join_words(names)} watch it."
        return f"Confirming {subject} would hide it from {join_words(names)}."


@dataclass
class FilmReview:
    """A film's decisive scenes, each once, and their effects."""

    film: Film
    scenes: list[Scene]
    effects: list[VerdictEffect]

    @property
    def described_effects(self) -> list[tuple[VerdictEffect, str]]:
        return [(effect, effect.format_sentence(len(self.scenes))) for effect in self.effects]


class ReviewTaskQuery:
    """The tasks that are current, and that apply to a profile for which no parent has overridden the film."""

    def __init__(self) -> None:
        profiles_by_policy = group_profiles_by_policy()
        self.policies = list(profiles_by_policy)
        self._profiles_by_key = {
            ReviewTask.compute_policy_key(policy): profiles for policy, profiles in profiles_by_policy.items()
        }
        self._current_task_filter = Q(
            policy_key__in=list(self._profiles_by_key),
            film__directory__isnull=False,
            score_revision=F("film__score__revision"),
        )
        self._overridden_ids: dict[int, set[int]] = defaultdict(set)
        for profile_id, is_allowed, film_id, copy_id in fetch_rows(
            OVERRIDES_SQL.replace("SELECT", "SELECT profile.id,", 1)
        ):
            self._overridden_ids[profile_id] |= {film_id} if is_allowed else {film_id, copy_id or film_id}

    def build_cache_key(self) -> Hashable:
        """Return a key that, with the catalogue snapshot, determines every result of this query."""
        return (
            ReviewTask.objects.order_by("pk").values_list("pk", flat=True).last(),
            tuple(
                (key, *(profile.pk for profile in profiles))
                for key, profiles in self._profiles_by_key.items()
            ),
            tuple(self._build_profile_names().values()),
            hash(frozenset((pk, frozenset(ids)) for pk, ids in self._overridden_ids.items() if ids)),
        )

    def list_film_ids(self, review_status: str = "") -> list[int]:
        """Return the films that have a task, with `review_status` unless it is empty, ordered by title."""
        tasks = ReviewTask.objects.filter(self._current_task_filter)
        if review_status:
            tasks = tasks.filter(review_status=review_status)
        for key, profiles in self._profiles_by_key.items():
            if film_ids := set.intersection(*(self._overridden_ids[profile.pk] for profile in profiles)):
                tasks = tasks.exclude(Q(film__in=film_ids) | Q(film__series__in=film_ids), policy_key=key)
        return list(tasks.order_by("film__search_key", "film").values_list("film", flat=True).distinct())

    def list_film_reviews(self, film_ids: Sequence[int]) -> list[FilmReview]:
        """Return the review of each of `film_ids` that has a task, in the same order."""
        film_tasks = ReviewTask.objects.filter(self._current_task_filter, film__in=film_ids)
        if not (tasks := list(film_tasks.prefetch_related("film"))):
            return []
        finding_ids = {pk for task in tasks for pk in task.finding_ids}
        has_recording = any(task.film.is_recording for task in tasks)
        findings = select_scene_fields(FindingRecord.objects.filter(pk__in=finding_ids), has_recording)
        # Filtered here, because SQLite would otherwise scan the index on `review_status`.
        scenes = group_into_scenes(
            finding for finding in findings if finding.review_status == ReviewStatus.OPEN
        )
        names = self._build_profile_names()
        reviews: dict[int, FilmReview] = {}
        for task in sorted(
            tasks, key=lambda task: (task.review_status, len(task.finding_ids), task.policy_key)
        ):
            film = task.film
            profile_names = [
                names[profile.pk]
                for profile in self._profiles_by_key[task.policy_key]
                if self._overridden_ids[profile.pk].isdisjoint({film.pk, film.series_id})
            ]
            task_scenes = [scene for scene in scenes if scene.findings[0].pk in task.finding_ids]
            if not (profile_names and task_scenes):
                continue
            review = reviews.setdefault(film.pk, FilmReview(film, [], []))
            effect = VerdictEffect(task.review_status, task.needs_all_scenes, task_scenes)
            if effect not in review.effects:
                review.effects.append(effect)
            review.effects[review.effects.index(effect)].profile_names += profile_names
        for review in reviews.values():
            review.scenes = [
                scene for scene in scenes if any(scene in effect.scenes for effect in review.effects)
            ]
        return [reviews[film_id] for film_id in film_ids if film_id in reviews]

    def _build_profile_names(self) -> dict[int, str]:
        """Return each profile's name by id, with its account if another profile has the same name."""
        profiles = [profile for profiles in self._profiles_by_key.values() for profile in profiles]
        name_counts = Counter(profile.name for profile in profiles)
        return {
            profile.pk: f"{profile} ({profile.account})" if name_counts[profile.name] > 1 else profile.name
            for profile in profiles
        }
