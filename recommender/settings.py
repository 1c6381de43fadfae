"""Django settings, read from environment variables. Importing this module writes nothing to disk."""

import os
from datetime import timedelta
from ipaddress import ip_network
from pathlib import Path
from typing import Any

import dj_database_url
import platformdirs
from django.core.exceptions import ImproperlyConfigured
from django.utils.csp import CSP
from django.utils.functional import lazy

from recommender.paths import SQLITE_FILE_NAME, load_or_create_secret_key

DATA_DIR = Path(os.environ.get("MATINEE_DATA_DIR") or platformdirs.user_data_dir("matinee"))
DATA_DIR = DATA_DIR.expanduser().absolute()

DEBUG = False
SECRET_KEY = os.environ.get("MATINEE_SECRET_KEY") or lazy(load_or_create_secret_key, str)(DATA_DIR)
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS += os.environ.get("MATINEE_ALLOWED_HOSTS", "").replace(",", " ").split()


def _read_boolean_variable(name: str) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value not in ("", "0", "false", "no", "1", "true", "yes"):
        raise ImproperlyConfigured(f"{name} must be 1 or 0.")
    return value in ("1", "true", "yes")


def _read_minutes_variable(name: str, default: int) -> timedelta:
    try:
        period = timedelta(minutes=float(os.environ.get(name) or default))
        if timedelta() <= period <= timedelta(days=366):
            return period
    except ValueError, OverflowError:
        pass
    raise ImproperlyConfigured(f"{name} must be a number of minutes, up to a year, or 0 for never.")


def _read_library_roots() -> list[Path]:
    value = os.environ.get("MATINEE_LIBRARY_ROOTS", "").strip()
    if not value:
        # A service account's home directory may be the file system's root, or unknown.
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises for an unknown user)
        mount_points = map(Path, ("/media", "/mnt", "/run/media", "/srv", "/Volumes"))
        return [home, *mount_points] if home.is_absolute() and home.name else [*mount_points]
    roots = [Path(os.path.expanduser(path)) for path in value.split(os.pathsep) if path]  # noqa: PTH111
    if value != "off" and not all(root.is_absolute() for root in roots):
        raise ImproperlyConfigured(
            f"MATINEE_LIBRARY_ROOTS must list absolute paths, like /srv/films:/mnt/nas, or be off: {value!r}."
        )
    return [] if value == "off" else roots


LIBRARY_ROOTS = _read_library_roots()
RESCAN_EVERY = _read_minutes_variable("MATINEE_RESCAN_MINUTES", default=60)
_clean_copy_directory = os.environ.get("MATINEE_CLEAN_COPY_DIR")
CLEAN_COPY_DIR = Path(_clean_copy_directory).expanduser().absolute() if _clean_copy_directory else None
REQUIRE_SIGN_IN = _read_boolean_variable("MATINEE_REQUIRE_SIGN_IN")
BEHIND_HTTPS = _read_boolean_variable("MATINEE_HTTPS")
if BEHIND_HTTPS:
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
try:
    TRUSTED_PROXIES = [
        ip_network(network)
        for network in os.environ.get("MATINEE_TRUSTED_PROXIES", "").replace(",", " ").split()
    ]
except ValueError as error:
    raise ImproperlyConfigured(
        f"MATINEE_TRUSTED_PROXIES must list IP addresses or networks, like 127.0.0.1,172.16.0.0/12: {error}."
    ) from None


def _build_database_config() -> dict[str, Any]:
    sqlite_engine = "django.db.backends.sqlite3"
    database: dict[str, Any] = {"ENGINE": sqlite_engine, "NAME": DATA_DIR / SQLITE_FILE_NAME}
    if url := os.environ.get("DATABASE_URL"):
        try:
            database = dict(dj_database_url.parse(url))
        except ValueError:
            # Hide the parser's message, which can contain the password.
            raise ImproperlyConfigured(
                "DATABASE_URL must look like postgres://user:password@host:5432/name."
            ) from None
    if database["ENGINE"] == sqlite_engine:
        # The server and the workers write concurrently. WAL keeps readers unblocked, and IMMEDIATE makes a
        # writer wait for the lock instead of failing.
        database["OPTIONS"] = {
            "init_command": "PRAGMA journal_mode=WAL",
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,
        }
    else:
        # Without a timeout, an unresponsive server blocks a request or a worker for minutes.
        database["OPTIONS"] = {"connect_timeout": 10} | database.get("OPTIONS", {})
    return database | {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}


DATABASES = {"default": _build_database_config()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

EMBEDDED_BROKER = "filesystem://"
# The filesystem transport ignores the host name, but Celery logs a warning if there is none.
BROKER_URL = os.environ.get("CELERY_BROKER_URL") or f"{EMBEDDED_BROKER}localhost"
if not BROKER_URL.startswith((EMBEDDED_BROKER, "redis://", "rediss://", "redis+socket://")):
    raise ImproperlyConfigured("CELERY_BROKER_URL must look like redis://host:6379/0.")

PLEX_TV_URL = os.environ.get("MATINEE_PLEX_TV_URL", "https://plex.tv")

INSTALLED_APPS = [
    "recommender",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    # Serves the OpenAPI page's scripts locally instead of from a CDN.
    "ninja",
]
MIDDLEWARE = [
    "recommender.middleware.handle_health_probes",
    "django.middleware.security.SecurityMiddleware",
    "recommender.middleware.StaticFilesMiddleware",
    "recommender.middleware.serialize_get_requests",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "recommender.middleware.disable_http_caching",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
# Pages display untrusted text, so inline scripts and other origins are forbidden.
SECURE_CSP = {
    "default-src": [CSP.SELF],
    "img-src": [CSP.SELF, "data:"],
    "base-uri": [CSP.NONE],
    "form-action": [CSP.SELF],
}
ROOT_URLCONF = "recommender.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [Path(__file__).parent.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "recommender.access.authentication.build_page_context",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
SESSION_ENGINE = "recommender.middleware"
# Long-lived, so that a child's device stays in its profile.
SESSION_COOKIE_AGE = 365 * 24 * 3600
LOGIN_URL = "sign_in"
CSRF_FAILURE_VIEW = "recommender.access.resubmission.render_csrf_failure"

USE_I18N = False
TIME_ZONE = "UTC"

# With DEBUG off, Django's default configuration reports errors only by e-mail.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"handlers": [], "level": "ERROR"}, "waitress.queue": {"level": "ERROR"}},
}
