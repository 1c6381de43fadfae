"""Find the review decisions that would change a verdict, by simulating them with the verdict code.

Levels are monotonic in review status, so a set of scenes with no effect has no subset with one. The searches
rely on that to bisect.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
from django.db import transaction

from classifiers.core.types import ReviewStatus
from classifiers.levels.limits import LIMIT_PRESETS
from recommender.catalogue.scores import load_evidence, load_screening_results, lock_film
from recommender.jobs import queue_jobs
from recommender.models import CatalogueState, Film, FindingRecord, ReviewTask, Score, Stage
from recommender.queries.review_tasks import group_profiles_by_policy
from recommender.queries.scenes import Scene, group_into_scenes
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.decision import ContentPolicy, compute_decisions, get_certificate_age

MAX_ALTERNATIVE_SCENES = 4
"""Of the scenes that each change a verdict alone, a task has this many, the most probable first."""
PRESET_POLICIES = frozenset(map(ContentPolicy, LIMIT_PRESETS.values()))

ChangeTest = Callable[[Sequence[Scene]], bool]
"""Returns whether a decision on the given scenes would reverse a verdict."""


class VerdictSimulator:
    """Computes one film's verdicts under hypothetical review decisions. Each assessment is cached."""

    def __init__(self, film_id: int) -> None:
        # The revision is read first, so that it is never newer than the findings.
        self.score_revision = get_score_revision(film_id)
        self.film = Film.objects.prefetch_related("sources__findings").get(pk=film_id)
        self.open_findings = [
            finding
            for source in self.film.sources.all()
            for finding in source.findings.all()
            if finding.review_status == ReviewStatus.OPEN
        ]
        self._evidence = load_evidence(self.film)
        self._inputs: dict[frozenset[tuple[int, ReviewStatus]], np.ndarray] = {}

    def is_recommended(
        self,
        policy: ContentPolicy,
        scenes: Sequence[Scene] = (),
        review_status: ReviewStatus = ReviewStatus.OPEN,
    ) -> bool:
        """Return whether `policy` would recommend the film if the open `scenes` had `review_status`."""
        findings = [finding for scene in scenes for finding in scene.findings]
        key = frozenset((finding.pk, review_status) for finding in findings)
        if key not in self._inputs:
            for finding in findings:
                finding.review_status = review_status
            results = load_screening_results(self.film)
            for finding in findings:
                finding.review_status = ReviewStatus.OPEN
            self._inputs[key] = assess_evidence(replace(self._evidence, results=results)).inputs
        certificate_ages = np.array([get_certificate_age(self.film.certificate)])
        return bool(compute_decisions(self._inputs[key], certificate_ages, policy).recommended[0])

    def build_change_test(self, policy: ContentPolicy) -> tuple[ReviewStatus, ChangeTest]:
        """Return the status that can reverse the verdict under `policy`, and a test of whether it does."""
        is_recommended = self.is_recommended(policy)
        review_status = ReviewStatus.CONFIRMED if is_recommended else ReviewStatus.DISMISSED
        simulate = partial(self.is_recommended, policy, review_status=review_status)
        return review_status, lambda scenes: simulate(scenes) != is_recommended


def get_score_revision(film_id: int) -> int | None:
    return Score.objects.filter(film=film_id).values_list("revision", flat=True).first()


def iterate_decisive_scenes(scenes: Sequence[Scene], changes_verdict: ChangeTest) -> Iterator[Scene]:
    """Yield, in order, those of `scenes` that pass `changes_verdict` alone."""
    if not scenes or not changes_verdict(scenes):
        return
    if midpoint := len(scenes) // 2:
        yield from iterate_decisive_scenes(scenes[:midpoint], changes_verdict)
        yield from iterate_decisive_scenes(scenes[midpoint:], changes_verdict)
    else:
        yield scenes[0]


def find_minimal_subset(
    scenes: Sequence[Scene], changes_verdict: ChangeTest, included: Sequence[Scene] = ()
) -> list[Scene]:
    """Return a subset of `scenes` that passes `changes_verdict` with `included`, and has no needless member.

    All of `scenes` must pass with `included`. This is Junker's QuickXplain, which prefers earlier members.
    """
    if changes_verdict(included):
        return []
    if not (midpoint := len(scenes) // 2):
        return list(scenes)
    later = find_minimal_subset(scenes[midpoint:], changes_verdict, [*included, *scenes[:midpoint]])
    return find_minimal_subset(scenes[:midpoint], changes_verdict, [*included, *later]) + later


def build_review_tasks(simulator: VerdictSimulator, policies: Sequence[ContentPolicy]) -> list[ReviewTask]:
    """Return an unsaved task for each of `policies` whose verdict a review could change."""
    scenes = [scene for scene in group_into_scenes(simulator.open_findings) if scene.needs_review]
    scenes.sort(key=lambda scene: -scene.score)
    tasks = []
    for policy in policies if scenes else ():
        review_status, changes_verdict = simulator.build_change_test(policy)
        if not changes_verdict(scenes):
            continue
        alternatives = list(islice(iterate_decisive_scenes(scenes, changes_verdict), MAX_ALTERNATIVE_SCENES))
        task_scenes = alternatives or find_minimal_subset(scenes, changes_verdict)
        tasks.append(
            ReviewTask(
                film=simulator.film,
                policy_key=ReviewTask.compute_policy_key(policy),
                score_revision=simulator.score_revision or 0,
                review_status=review_status,
                finding_ids=[finding.pk for scene in task_scenes for finding in scene.findings],
                needs_all_scenes=not alternatives,
            )
        )
    return tasks


def refresh_review_tasks(film_id: int) -> VerdictSimulator:
    """Replace the film's tasks, unless it is rescored meanwhile, which queues its triage again."""
    policies = list(group_profiles_by_policy())
    # Without this, a policy that is removed and later restored would have no task for this film.
    queue_triage(policies)
    simulator = VerdictSimulator(film_id)
    tasks = build_review_tasks(simulator, policies)
    with transaction.atomic():
        lock_film(film_id)
        if get_score_revision(film_id) == simulator.score_revision:
            ReviewTask.objects.filter(film=film_id).delete()
            ReviewTask.objects.bulk_create(tasks)
    return simulator


def triage_film(film_id: int) -> None:
    """Refresh the film's tasks and each finding's `decisive`, which also covers presets and swear words."""
    simulator = refresh_review_tasks(film_id)
    scenes = [Scene([finding]) for finding in simulator.open_findings]
    decisive_ids = {
        scene.findings[0].pk
        for policy in PRESET_POLICIES.union(group_profiles_by_policy())
        for scene in iterate_decisive_scenes(scenes, simulator.build_change_test(policy)[1])
    }
    with transaction.atomic():
        FindingRecord.objects.filter(source__film=film_id, decisive=True).update(decisive=False)
        FindingRecord.objects.filter(pk__in=decisive_ids).update(decisive=True)


def queue_triage(policies: Sequence[ContentPolicy] = ()) -> None:
    """Queue triage for every film with open findings, if the set of profiles' policies has changed.

    A policy changes when its profile is edited, and on a birthday. Pass `policies` if they are loaded.
    """
    keys = sorted(map(ReviewTask.compute_policy_key, policies or group_profiles_by_policy()))
    digest = hashlib.blake2b(" ".join(keys).encode(), digest_size=16).hexdigest()
    outdated_state = CatalogueState.objects.exclude(triaged_policies_digest=digest)
    if not outdated_state.exists():
        return
    with transaction.atomic():
        if outdated_state.update(triaged_policies_digest=digest) and keys:
            open_findings = FindingRecord.objects.filter(review_status=ReviewStatus.OPEN)
            queue_jobs(set(open_findings.order_by().values_list("source__film", flat=True)), Stage.MODERATION)
