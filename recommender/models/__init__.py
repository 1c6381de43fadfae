"""The database schema."""

from recommender.models.decisions import (
    Acknowledgement,
    Checklist,
    ChecklistEntry,
    DecisionBatch,
    UploadedTitle,
)
from recommender.models.edits import (
    CleanCopy,
    CleanCopyAllowance,
    Edit,
    EditAction,
    EditSettings,
)
from recommender.models.films import Film, FilmType, Library, Rating, Review, Score
from recommender.models.jobs import CatalogueState, Crash, Job, JobQueue, RankingModelRecord, Scan, Stage
from recommender.models.media import Dialogue, Ident, Preview, PreviewStatus, Segment, SegmentationRun, Still
from recommender.models.moderation import AmbiguousMatch, AuditLogEntry, Report
from recommender.models.profiles import (
    FailedAttempt,
    FeedbackMark,
    Override,
    Pin,
    Profile,
    Token,
    UserFeedback,
)
from recommender.models.servers import (
    Connection,
    ExportDirectory,
    ProfileLink,
    ServerIdClaim,
    ServerItem,
    ServerKind,
    WebhookToken,
)
from recommender.models.sources import FindingRecord, SceneFrame, Source, Thumbnail

__all__ = [
    "Acknowledgement",
    "AmbiguousMatch",
    "AuditLogEntry",
    "CatalogueState",
    "Checklist",
    "ChecklistEntry",
    "CleanCopy",
    "CleanCopyAllowance",
    "Connection",
    "Crash",
    "DecisionBatch",
    "Dialogue",
    "Edit",
    "EditAction",
    "EditSettings",
    "ExportDirectory",
    "FailedAttempt",
    "FeedbackMark",
    "Film",
    "FilmType",
    "FindingRecord",
    "Ident",
    "Job",
    "JobQueue",
    "Library",
    "Override",
    "Pin",
    "Preview",
    "PreviewStatus",
    "Profile",
    "ProfileLink",
    "RankingModelRecord",
    "Rating",
    "Report",
    "Review",
    "Scan",
    "SceneFrame",
    "Score",
    "Segment",
    "SegmentationRun",
    "ServerIdClaim",
    "ServerItem",
    "ServerKind",
    "Source",
    "Stage",
    "Still",
    "Thumbnail",
    "Token",
    "UploadedTitle",
    "UserFeedback",
    "WebhookToken",
]
