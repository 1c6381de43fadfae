"""Rename models, fields, relations, constraints and indexes. No stored value changes."""

from django.db import migrations, models

MODEL_NAMES = {
    "Evidence": "FindingRecord",
    "Doubt": "AmbiguousMatch",
    "Action": "AuditLogEntry",
    "Opinion": "UserFeedback",
    "Split": "SegmentationRun",
    "Attempts": "FailedAttempt",
    "TasteModel": "RankingModelRecord",
    "Picture": "Thumbnail",
}
FIELD_NAMES = {
    "Film": {
        "key": "search_key",
        "folder": "directory",
        "matched_as": "match_key",
        "original": "original_copy",
        "starter": "seed_estimate",
        "set_levels": "admin_levels",
        "set_certificate": "admin_certificate",
    },
    "Source": {
        "kind": "source_type",
        "part": "part_number",
        "parts": "part_count",
        "read_fingerprint": "screened_fingerprint",
        "read_version": "screened_version",
        "state": "status",
        "size": "item_count",
        "background": "background_score",
    },
    "FindingRecord": {"axis": "category", "ruling": "review_status"},
    "Thumbnail": {"evidence": "finding"},
    "Rating": {"rater": "movielens_user_id"},
    "Job": {
        "requests": "request_count",
        "done": "progress",
        "reading": "current_source_id",
        "crashes": "crash_count",
    },
    "Scan": {"at": "scanned_at"},
    "Report": {"at": "updated_at"},
    "AuditLogEntry": {"at": "created_at", "evidence": "finding", "axis": "setting_key"},
    "CatalogueState": {
        "listing": "metadata_revision",
        "scores": "score_revision",
        "taste": "ranking_revision",
        "starter_version": "seed_catalogue_version",
    },
    "Dialogue": {"maker": "extractor_version"},
    "Preview": {"state": "status", "basis": "input_digest"},
    "Segment": {"split": "segmentation_run", "kind": "segment_type"},
    "FailedAttempt": {"latest": "last_attempt_at"},
    "Token": {"created": "created_at"},
}
UNIQUE_CONSTRAINTS = [
    ("Source", "one_source_of_a_kind", "unique_source_film_path_type", ("film", "path", "source_type"), None),
    ("Review", "one_copy_of_a_review", "unique_review_film_digest", ("film", "digest"), None),
    ("Rating", "one_rating_for_a_film", "unique_rating_user_film", ("movielens_user_id", "film"), None),
    ("Job", "one_job_for_a_stage", "unique_job_film_stage", ("film", "stage"), None),
    ("Job", "one_job_for_all", "unique_global_job_stage", ("stage",), models.Q(film=None)),
    ("Profile", "one_profile_of_a_name", "unique_profile_account_name", ("account", "name"), None),
    ("Override", "one_override_for_a_film", "unique_override_profile_film", ("profile", "film"), None),
    ("UserFeedback", "one_opinion_of_a_film", "unique_feedback_profile_film", ("profile", "film"), None),
]
"""(model, old name, new name, fields, condition)."""
RELATIONS = [
    (
        "AmbiguousMatch",
        "film",
        models.OneToOneField("recommender.film", models.CASCADE, related_name="ambiguous_match"),
    ),
    (
        "AuditLogEntry",
        "film",
        models.ForeignKey("recommender.film", models.CASCADE, related_name="audit_log_entries"),
    ),
    (
        "FindingRecord",
        "source",
        models.ForeignKey("recommender.source", models.CASCADE, related_name="findings"),
    ),
    (
        "SegmentationRun",
        "source",
        models.OneToOneField("recommender.source", models.CASCADE, related_name="segmentation_run"),
    ),
    (
        "Thumbnail",
        "finding",
        models.OneToOneField(
            "recommender.findingrecord", models.CASCADE, null=True, related_name="thumbnail"
        ),
    ),
    (
        "Thumbnail",
        "poster",
        models.OneToOneField("recommender.source", models.CASCADE, null=True, related_name="thumbnail"),
    ),
    (
        "UserFeedback",
        "film",
        models.ForeignKey("recommender.film", models.CASCADE, related_name="feedback_entries"),
    ),
    (
        "UserFeedback",
        "profile",
        models.ForeignKey("recommender.profile", models.CASCADE, related_name="feedback_entries"),
    ),
]
"""The relations whose `related_name` changes, which needs no SQL."""


class Migration(migrations.Migration):
    dependencies = [("recommender", "0003_evidence_rules")]

    operations = [
        migrations.RemoveIndex("Evidence", "desk_order"),
        *(migrations.RenameModel(old_name, new_name) for old_name, new_name in MODEL_NAMES.items()),
        *(migrations.RemoveConstraint(model, old_name) for model, old_name, *_ in UNIQUE_CONSTRAINTS),
        *(
            migrations.RenameField(model, old_name, new_name)
            for model, names in FIELD_NAMES.items()
            for old_name, new_name in names.items()
        ),
        migrations.SeparateDatabaseAndState(
            state_operations=[migrations.AlterField(*relation) for relation in RELATIONS]
        ),
        *(
            migrations.AddConstraint(
                model, models.UniqueConstraint(fields=fields, condition=condition, name=new_name)
            )
            for model, _, new_name, fields, condition in UNIQUE_CONSTRAINTS
        ),
        migrations.AddIndex(
            "FindingRecord",
            models.Index(fields=["review_status", "-decisive", "source", "start"], name="review_queue_order"),
        ),
    ]
