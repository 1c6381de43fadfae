"""The URL routes of the pages and the API."""

from django.urls import path

from recommender.api import api
from recommender.queries.film_lists import FilmList
from recommender.views import (
    accounts,
    film_detail,
    film_lists,
    media,
    moderation,
    profiles,
    recordings,
    status,
)

urlpatterns = [
    path("", film_lists.show_film_list, {"film_list": FilmList.RECOMMENDED}, name="recommended"),
    path(
        "not-recommended/",
        film_lists.show_film_list,
        {"film_list": FilmList.NOT_RECOMMENDED},
        name="not_recommended",
    ),
    path("unscreened/", film_lists.show_film_list, {"film_list": FilmList.UNSCREENED}, name="unscreened"),
    path("watchlist/", film_lists.show_film_list, {"film_list": FilmList.WATCHLIST}, name="watchlist"),
    path("seen/", film_lists.show_film_list, {"film_list": FilmList.SEEN}, name="seen"),
    path(
        "not-interested/", film_lists.show_film_list, {"film_list": FilmList.NOT_INTERESTED}, name="unwanted"
    ),
    path("search/", film_lists.show_film_list, {"film_list": FilmList.ALL}, name="search"),
    path("favourites/", film_lists.select_favourites, name="favourites"),
    path("films/<int:film_id>/", film_detail.show_film, name="film"),
    path("films/<int:film_id>/opinion/", film_detail.submit_feedback, name="opinion"),
    path("films/<int:film_id>/report/", film_detail.submit_report, name="report"),
    path("films/<int:film_id>/levels/", moderation.set_levels, name="set_levels"),
    path("films/<int:film_id>/certificate/", moderation.set_certificate, name="set_certificate"),
    path("films/<int:film_id>/blockers/", moderation.waive_blockers, name="waive_blockers"),
    path("films/<int:film_id>/preview/", media.submit_preview_request, name="ask_for_preview"),
    path("films/<int:film_id>/recording/", recordings.submit_recording_flag, name="switch_recording"),
    path("previews/<uuid:name>.mp4", media.serve_preview, name="preview"),
    path("posters/<int:thumbnail_id>.jpg", media.serve_poster, name="poster"),
    path("frames/<int:finding_id>.jpg", media.serve_flagged_frame, name="frame"),
    path("stills/<int:still_id>.jpg", film_detail.serve_still, name="still"),
    path("trailers/<int:source_id>", media.serve_trailer, name="trailer"),
    path("profiles/", profiles.show_profiles, name="profiles"),
    path("profiles/new/", profiles.edit_profile, name="new_profile"),
    path("profiles/<int:profile_id>/", profiles.edit_profile, name="edit_profile"),
    path("profiles/<int:profile_id>/enter/", profiles.switch_profile, name="enter_profile"),
    path("profiles/<int:profile_id>/delete/", profiles.delete_profile, name="delete_profile"),
    path("profiles/<int:profile_id>/films/<int:film_id>/", profiles.submit_override, name="override"),
    path(
        "profiles/<int:profile_id>/films/<int:film_id>/player.zip",
        media.download_sidecars,
        name="player_files",
    ),
    path("profiles/<int:profile_id>/ratings/", profiles.upload_ratings, name="upload_ratings"),
    path("profiles/<int:profile_id>/tokens/", profiles.manage_tokens, name="tokens"),
    path("pin/", accounts.set_pin, name="set_pin"),
    path("password/", accounts.change_password, name="password"),
    path("accounts/", accounts.manage_accounts, name="accounts"),
    path("accounts/<int:account_id>/", accounts.set_account_active, name="switch_account"),
    path("sign-in/", accounts.sign_in, name="sign_in"),
    path("sign-out/", accounts.sign_out, name="sign_out"),
    path("setup/<str:token>/", accounts.create_first_admin, name="setup"),
    path("desk/", moderation.show_review_queue, name="desk"),
    path("desk/rule/", moderation.submit_review_decision, name="rule"),
    path("desk/undo/<uuid:batch>/", moderation.undo_review_batch, name="undo"),
    path("desk/reports/<int:report_id>/", moderation.close_report, name="close_report"),
    path("desk/idents/", recordings.manage_idents, name="idents"),
    path("desk/idents/<int:ident_id>/delete/", recordings.delete_ident, name="delete_ident"),
    path("desk/matches/", status.show_ambiguous_matches, name="matches"),
    path("desk/matches/<int:match_id>/", status.submit_match_decision, name="answer_match"),
    path("desk/history/", moderation.show_audit_log, name="history"),
    path("status/", status.show_status, name="status"),
    path("status/libraries/<int:library_id>/forget/", status.submit_library_removal, name="forget_library"),
    path("api/", api.urls),
]
