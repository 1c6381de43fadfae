"""The admin's pages for media servers: connections, profile links and restrictions."""

from contextlib import suppress
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.core import signing
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render

from classifiers.core.errors import MatineeError
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.library.titles import replace_unprintable_characters
from recommender.models import Connection, Profile, ProfileLink, ServerKind, WebhookToken
from recommender.servers.interface import RemoteUser
from recommender.servers.kodi import KodiClient
from recommender.servers.scheduler import request_sync
from recommender.servers.sync import (
    SERVER_CLASSES,
    SyncBusyError,
    lift_restriction,
    open_server,
    preview_restriction,
    sync_connection,
)
from recommender.views.accounts import prompt_for_pin
from recommender.views.forms import render_bad_request

INLINE_WIDENING_SECONDS = 3.0
"""A request adds tags for this long, and leaves the rest to the worker."""
PREVIEW_VALIDITY_SECONDS = 3600
_PREVIEW_SIGNER_SALT = "restriction preview"


class ConnectionForm(forms.Form):
    """Validation contacts the server, and copies the values into `connection` without saving it."""

    kind = forms.ChoiceField(
        label="Kind of server", choices=[(kind.value, kind.capitalize()) for kind in ServerKind]
    )
    address = forms.CharField(
        max_length=300,
        help_text="Such as http://nas.local:8096 for Jellyfin, http://nas.local:32400 for Plex, or "
        "tcp://tv.local:9090 for Kodi.",
    )
    key = forms.CharField(
        max_length=2000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Jellyfin: a key from Dashboard, API Keys. Plex: the owner’s X-Plex-Token. "
        "Kodi needs none. It is never shown again.",
    )
    name = forms.CharField(
        max_length=60, required=False, help_text="Optional. The server’s own name is the default."
    )
    public_address = forms.CharField(
        label="Address for the Play button",
        max_length=300,
        required=False,
        help_text="Optional. Needed only if browsers cannot reach the address above.",
    )

    def __init__(self, connection: Connection, data: QueryDict | None) -> None:
        names = ("kind", "address", "name", "public_address")
        super().__init__(data, initial={name: getattr(connection, name) for name in names})
        self.connection = connection
        if connection.pk:
            self.fields["kind"].disabled = True
            self.fields[
                "key"
            ].help_text = "Leave it empty to keep the stored key. A new address needs it again."

    def clean_address(self) -> str:
        return _normalize_address(
            self.cleaned_data["address"], self.cleaned_data.get("kind") == ServerKind.KODI
        )

    def clean_public_address(self) -> str:
        address = self.cleaned_data["public_address"]
        return address and _normalize_address(address, is_kodi=False)

    def clean(self) -> None:
        if self.errors:
            return
        try:
            self._test_connection(**self.cleaned_data)
        except MatineeError as error:
            raise forms.ValidationError(str(error)) from None

    def _test_connection(self, kind: str, address: str, key: str, name: str, public_address: str) -> None:
        connection, others = self.connection, Connection.objects.exclude(pk=self.connection.pk)
        if kind == ServerKind.KODI:
            with KodiClient(address) as kodi:
                kodi.list_profiles()
            key, server_id, server_name, duplicates = "", "", "Kodi", others.filter(address=address)
        else:
            # The stored key is never sent to another address.
            if not (key := key or (connection.decrypt_key() if address == connection.address else "")):
                raise MatineeError("Enter the key for this address.")
            with SERVER_CLASSES[kind](address, key) as server:
                server_id, server_name = server.fetch_identity()
                server.list_users()
            duplicates = others.filter(server_id=server_id)
        if duplicate := duplicates.first():
            raise MatineeError(f"That server is already connected, as {duplicate}.")
        if connection.pk and server_id != connection.server_id:
            raise MatineeError(f"That is another server than {connection}. Add it as a new one.")
        connection.kind, connection.address, connection.public_address = kind, address, public_address
        connection.name, connection.server_id = (
            name or replace_unprintable_characters(server_name)[:60],
            server_id,
        )
        connection.set_key(key)


def _normalize_address(text: str, is_kodi: bool) -> str:
    """Return the base URL in `text`, which may lack its scheme or be that of a page of the web client."""
    schemes = ("tcp",) if is_kodi else ("http", "https")
    try:
        url = urlsplit(text if "://" in text else f"{schemes[0]}://{text}")
        is_valid = (
            url.scheme in schemes and url.hostname and url.port != 0 and not any(map(str.isspace, text))
        )
    except ValueError:
        is_valid = False
    if not is_valid:
        raise forms.ValidationError(
            f"Give an address like {'tcp://tv.local:9090' if is_kodi else 'http://nas.local:8096'}."
        )
    if "@" in url.netloc:
        raise forms.ValidationError("The address cannot contain a user name or a password.")
    return f"{url.scheme}://{url.netloc}{f'{url.path}/'.partition('/web/')[0].rstrip('/')}"


def list_connections() -> QuerySet[Connection]:
    return Connection.objects.prefetch_related("links__profile")


@require_admin(READ_METHODS)
def show_servers(request: HttpRequest, access: AccessContext) -> HttpResponse:
    context = {"connections": list_connections(), "webhook": WebhookToken.objects.first()}
    return render(request, "servers/list.html", context)


@require_admin(READ_METHODS, WRITE_METHODS)
def edit_connection(
    request: HttpRequest, access: AccessContext, connection_id: int | None = None
) -> HttpResponse:
    connection = get_object_or_404(Connection, pk=connection_id) if connection_id else Connection()
    form = ConnectionForm(connection, request.POST if request.method in WRITE_METHODS else None)
    if not form.is_valid():
        return render(request, "servers/edit.html", {"form": form}, status=400 if form.errors else 200)
    edited_fields = ["name", "address", "public_address", "encrypted_key"]
    connection.save(update_fields=edited_fields if connection.pk else None)
    messages.success(request, f"{connection} is connected.")
    return redirect("server", connection.pk)


@require_admin(READ_METHODS, WRITE_METHODS)
def manage_connection(request: HttpRequest, access: AccessContext, connection_id: int) -> HttpResponse:
    """Test the connection and list its links. A POST syncs it, or links the fields `profile` and `user`."""
    connection = get_object_or_404(list_connections(), pk=connection_id)
    if "sync" in request.POST:
        _sync_inline(request, connection)
        return redirect("server", connection.pk)
    try:
        users, error_message = _list_users(connection), ""
    except MatineeError as error:
        users, error_message = [], str(error)
    if request.method in WRITE_METHODS:
        return (
            render_bad_request(request, error_message)
            if error_message
            else _create_link(request, connection, users)
        )
    linked_user_ids = {link.user_id for link in connection.links.all()}
    context = {
        "connection": connection,
        "test_error": error_message,
        "users": [user for user in users if user.id not in linked_user_ids],
        "profiles": Profile.objects.exclude(server_links__connection=connection).select_related("account"),
    }
    return render(request, "servers/detail.html", context)


def _list_users(connection: Connection) -> list[RemoteUser]:
    if not connection.is_synced:
        with KodiClient(connection.address) as kodi:
            return [RemoteUser(name, name, is_admin=False) for name in kodi.list_profiles()]
    with open_server(connection) as server:
        return server.list_users()


def _create_link(request: HttpRequest, connection: Connection, users: list[RemoteUser]) -> HttpResponse:
    user = next((user for user in users if user.id == request.POST.get("user")), None)
    profile = next((row for row in Profile.objects.all() if str(row.pk) == request.POST.get("profile")), None)
    if user is None or profile is None:
        return render_bad_request(request, "Choose a profile, and one of the server’s users.")
    if user.is_admin and profile.locked:
        message = f"{user.name} administers {connection}, so {profile} needs another user there."
        return render_bad_request(request, message)
    try:
        with transaction.atomic():
            link = connection.links.get_or_create(
                profile=profile, user_id=user.id, defaults={"user_name": user.name}
            )[0]
    except IntegrityError:
        return render_bad_request(request, "That profile or that user is already linked on this server.")
    messages.success(request, f"{profile} is linked to {user.name}.")
    if connection.is_synced and profile.is_restricted and not user.is_admin:
        return redirect("restrict_user", link.pk)
    return redirect("server", connection.pk)


@require_admin(READ_METHODS, WRITE_METHODS)
def restrict_user(request: HttpRequest, access: AccessContext, link_id: int) -> HttpResponse:
    """Preview the restriction. A POST sets it, given the preview's token, or lifts it, given `lift`."""
    links = ProfileLink.objects.select_related("connection", "profile").exclude(
        connection__kind=ServerKind.KODI
    )
    link, signer = get_object_or_404(links, pk=link_id), signing.TimestampSigner(salt=_PREVIEW_SIGNER_SALT)
    try:
        if request.method in READ_METHODS:
            context = {"link": link, "preview": preview_restriction(link), "token": signer.sign(str(link.pk))}
            return render(request, "servers/restrict.html", context)
        if "lift" in request.POST:
            if pin_prompt := prompt_for_pin(request, access, target_profile=link.profile):
                return pin_prompt
            lift_restriction(link)
            messages.success(
                request, f"{link.user_name} has the same settings as before Matinee restricted them."
            )
        elif signer.unsign(request.POST.get("token", ""), PREVIEW_VALIDITY_SECONDS) == str(link.pk):
            ProfileLink.objects.filter(pk=link.pk, tag="").update(tag=link.generate_tag())
        else:
            raise signing.BadSignature
        _sync_inline(request, link.connection)
    except signing.BadSignature:
        messages.warning(request, "Nothing was changed. Look at the effect first.")
        return redirect("restrict_user", link.pk)
    except MatineeError as error:
        messages.warning(request, str(error))
    return redirect("server", link.connection.pk)


@require_admin(WRITE_METHODS)
def delete_link(request: HttpRequest, access: AccessContext, link_id: int) -> HttpResponse:
    if (link := ProfileLink.objects.filter(pk=link_id).first()) is None:
        return redirect("servers")  # A repeated submission.
    # Kodi's live edits end with the link.
    if pin_prompt := prompt_for_pin(request, access, target_profile=link.profile):
        return pin_prompt
    link.delete()
    consequence = f" {link.user_name} stays restricted, and will see nothing." if link.restricted_at else ""
    messages.success(request, f"{link.profile} is no longer linked.{consequence}")
    if link.tag:
        _sync_inline(request, link.connection)
    return redirect("server", link.connection.pk)


@require_admin(WRITE_METHODS)
def delete_connection(request: HttpRequest, access: AccessContext, connection_id: int) -> HttpResponse:
    """Remove Matinee's tags, because nothing would maintain them, and delete the connection.

    If that fails, the connection is deleted only given the field `force`.
    """
    if (connection := Connection.objects.filter(pk=connection_id).first()) is None:
        return redirect("servers")
    if connection.links.exists():
        return render_bad_request(request, f"Unlink the profiles on {connection} first.")
    if connection.is_synced and "force" not in request.POST:
        try:
            errors = sync_connection(connection, widening_seconds=float("inf"), poster_seconds=0).errors
        except SyncBusyError as error:
            errors = [str(error)]
        if errors:
            return render(
                request, "servers/delete.html", {"connection": connection, "error": errors[-1]}, status=502
            )
    messages.success(request, f"{connection} is removed.")
    connection.delete()
    return redirect("servers")


def _sync_inline(request: HttpRequest, connection: Connection) -> None:
    if not connection.is_synced:
        return
    with suppress(SyncBusyError):
        result = sync_connection(connection, widening_seconds=INLINE_WIDENING_SECONDS, lock_timeout=0)
        if not result.has_more_changes:
            if not result.errors:
                messages.success(request, f"{connection} is up to date.")
            return
    request_sync()
    messages.info(request, f"{connection} is being synced in the background.")
