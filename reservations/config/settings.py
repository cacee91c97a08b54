"""Settings for both deployments. docs/operators/settings.md explains each GPUTIDE_* variable."""

from datetime import timedelta
from urllib.parse import urlsplit

from csp.constants import NONE, SELF

import scheduler
from gputide import __version__
from gputide.core.units import DAY
from reservations.config import environment as env
from scheduler import Order, Rules

DATA_DIR = env.data_dir()
PUBLIC_URL = env.url("PUBLIC_URL", "https", "http").rstrip("/")
BROKER_URL = env.url("BROKER_URL", "redis", "rediss", "memory") or "memory://localhost"
FILES_URL = env.url("FILES_URL", "s3")
EMBEDDED = BROKER_URL.startswith("memory:")

_OTHER_ORDERS = [order for order in Order if order != Rules.order]
RULES = Rules(
    order=Order(env.choice("ORDER", Rules.order, *_OTHER_ORDERS)),
    horizon_seconds=env.number("HORIZON_DAYS", Rules.horizon_seconds // DAY) * DAY,
    fair_share=env.number("FAIR_SHARE_PERCENT", round(100 * Rules.fair_share)) / 100,
    default_run_seconds=env.number("DEFAULT_RUN_SECONDS", Rules.default_run_seconds),
)
RIGHT_SIZE = env.choice("RIGHT_SIZE", "0", "1") == "1"
STANDBY_RISK = min(env.number("STANDBY_RISK_PERCENT", 5), 50) / 100
LEARNED_MODEL = env.text("LEARNED_MODEL")
POLICY = env.choice("POLICY", "auto", "default", "learned", "learned-late")
FORECASTER = env.choice("FORECASTER", "auto", "default", "learned")
SNAPSHOT_SECONDS = env.number("SNAPSHOT_SECONDS", scheduler.SNAPSHOT_SECONDS)
PREDICTOR = env.choice("PREDICTOR", "default", "uslgb", "usxgb")
BOOSTER = env.choice("BOOSTER", "lightgbm", "xgboost")
MODEL_HUB = env.model_hub()
HEARTBEAT_SECONDS = env.number("HEARTBEAT_SECONDS", 10)
HOST_OFFLINE_SECONDS = env.number("HOST_OFFLINE_SECONDS", 45)
IDLE_SECONDS = env.number("IDLE_SECONDS", 1800)
PEER_URL = env.url("PEER_URL", "http", "https").rstrip("/")
HOST_LOST_SECONDS = env.number("HOST_LOST_SECONDS", 300)
MAX_UPLOAD_BYTES = env.number("MAX_UPLOAD_MIB", 100 * 1024) * 2**20
KEEP_FILES = timedelta(days=env.number("KEEP_FILES_DAYS", 90))
BANNER = env.text("BANNER")
SITE_ZONE = env.zone("TIME_ZONE")

# Django

_PUBLIC = urlsplit(PUBLIC_URL)
_IS_SECURE = _PUBLIC.scheme == "https"

DEBUG = env.choice("DEBUG", "0", "1") == "1"
SECRET_KEY = env.secret_key(DATA_DIR)
ALLOWED_HOSTS = [_PUBLIC.hostname, "localhost", "127.0.0.1", "[::1]"] if PUBLIC_URL else ["*"]
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL] if PUBLIC_URL else []
SESSION_COOKIE_SECURE = _IS_SECURE
CSRF_COOKIE_SECURE = _IS_SECURE

# The X-Forwarded headers can be believed only behind a proxy that sets them itself.
env.require_with("BEHIND_PROXY", "PUBLIC_URL")
_IS_BEHIND_PROXY = env.choice("BEHIND_PROXY", "0", "1") == "1"
ALLAUTH_TRUSTED_PROXY_COUNT = 1 if _IS_BEHIND_PROXY else 0
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if _IS_BEHIND_PROXY else None
SECURE_SSL_REDIRECT = _IS_SECURE and _IS_BEHIND_PROXY
SECURE_SSL_HOST = _PUBLIC.netloc or None
SECURE_REDIRECT_EXEMPT = [r"^(healthz|metrics)\Z"]
# HSTS applies to every port of a host name, so a server that is not on the standard port does not send it. Browsers'
# preload lists require more than a month, so being listed there remains the operator's own choice.
SECURE_HSTS_SECONDS = 30 * DAY if _IS_SECURE and _PUBLIC.port in (None, 443) else 0
SECURE_HSTS_INCLUDE_SUBDOMAINS = True
SECURE_HSTS_PRELOAD = True

# Only this site's own files may run or load, so text that slipped into a page as markup would still do nothing.
# There is no form-action, because it would also forbid the redirect to the provider of single sign-on.
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [SELF],
        "img-src": [SELF, "data:"],
        "style-src": [SELF],
        "object-src": [NONE],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}

DATABASES = {"default": env.database(DATA_DIR)}
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}

INSTALLED_APPS = [
    "reservations",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_filters",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "rest_framework",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "reservations.config.logs.log_requests",
    "reservations.api.middleware.limit_request_size",
    "reservations.api.middleware.keep_disk_reserve",
    "reservations.api.middleware.DatabaseOutage",
    "reservations.web.repeats.act_once",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "reservations.web.middleware.use_viewer_zone",
    "reservations.web.middleware.PageCSPMiddleware",
]
ROOT_URLCONF = "reservations.config.urls"
WSGI_APPLICATION = "workers.runserver.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["reservations.web.filters"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "reservations.web.context.site",
            ],
        },
    }
]

TIME_ZONE = "UTC"
USE_I18N = False

MEDIA_ROOT = DATA_DIR / "files"
_DATA_FOLDER_STORAGE = {"BACKEND": "django.core.files.storage.FileSystemStorage"}
STORAGES = {
    "default": env.bucket_storage(FILES_URL) if FILES_URL else _DATA_FOLDER_STORAGE,
    "data_folder": _DATA_FOLDER_STORAGE,
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
FILE_UPLOAD_TEMP_DIR = DATA_DIR / "incoming"
DATA_UPLOAD_MAX_MEMORY_SIZE = 2 * 2**20
DATA_UPLOAD_MAX_NUMBER_FILES = 1000
STATIC_URL = "static/"
STATIC_ROOT = DATA_DIR / "static"
WHITENOISE_USE_FINDERS = True  # An installed wheel can then serve its static files without collectstatic.

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "text": {"format": "{asctime} {levelname} {name}: {message}", "style": "{"},
        "json": {"()": "reservations.config.logs.JsonLines"},
    },
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": env.choice("LOG_FORMAT", "text", "json")}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {
        "django": {"handlers": [], "level": "ERROR"},
        "django.request": {"filters": ["hide_address"]},
        "reservations": {"level": env.choice("LOG_LEVEL", "warning", "info", "error").upper()},
    },
    "filters": {"hide_address": {"()": "reservations.config.logs.HideAddress"}},
}

# Accounts

AUTH_USER_MODEL = "reservations.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
    {"NAME": "django.contrib.auth.password_validation.NumericPasswordValidator"},
]
LOGIN_URL = "account_login"
LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "home"
ACCOUNT_ADAPTER = "reservations.web.accounts.AccountAdapter"
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {
    "login": "120/m/ip",
    "terminal_login": "50/10m/ip",
    "login_failed": "60/m/ip,10/5m/key",
    "reset_password": "20/m/ip,3/h/key",
    "manage_email": "5/h/user",
}
ACCOUNT_DEFAULT_HTTP_PROTOCOL = _PUBLIC.scheme or "http"

env.require_with("OIDC_ISSUER", "OIDC_CLIENT_ID", "OIDC_CLIENT_SECRET")
OIDC_ISSUER = env.url("OIDC_ISSUER", "https", "http").rstrip("/")
OIDC_NAME = env.text("OIDC_NAME", "single sign-on")
OIDC_SIGNUP = env.choice("OIDC_SIGNUP", "invited", "anyone")
_OIDC_APP = {
    "provider_id": "sso",
    "name": OIDC_NAME,
    "client_id": env.text("OIDC_CLIENT_ID"),
    "secret": env.text("OIDC_CLIENT_SECRET"),
    "settings": {"server_url": OIDC_ISSUER, "oauth_pkce_enabled": True},
}
SOCIALACCOUNT_ADAPTER = "reservations.web.sign_on.Adapter"
SOCIALACCOUNT_PROVIDERS = {
    "openid_connect": {
        "provider_class": "reservations.web.sign_on.Provider",
        "APPS": [_OIDC_APP] if OIDC_ISSUER else [],
    }
}

# Notices

# Links in mail need PUBLIC_URL. They are never made from a request's Host header, which its sender chooses.
env.require_with("MAIL_URL", "PUBLIC_URL")
MAIL_SERVER = env.mail_server()
DEFAULT_FROM_EMAIL = env.text("MAIL_FROM", f"gputide@{_PUBLIC.hostname or 'localhost'}")
EMAIL_TIMEOUT = 20
NOTIFY_ALLOW = env.text("NOTIFY_ALLOW").lower().replace(",", " ").split()

# API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["reservations.api.authentication.TokenAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["reservations.api.parsing.JsonParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "reservations.api.parsing.IgnoreAccept",
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "reservations.api.pagination.Pagination",
    "DEFAULT_SCHEMA_CLASS": "reservations.api.schema.Schema",
    "EXCEPTION_HANDLER": "reservations.api.problems.handle_exception",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "gputide",
    "DESCRIPTION": "Lend GPUs and book tasks on them. Errors are RFC 9457 problem documents with a stable `code`.",
    "VERSION": __version__,
    "SCHEMA_PATH_PREFIX": "/api/v1/",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {
        "NoticeKind": "reservations.models.notices.Notice.Kind",
        "WindowKind": "reservations.models.lending.Window.Kind",
    },
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
}

# Celery. Rows hold all pending work and a message only hurries it, so nothing here retries or keeps results.

CELERY = {
    "broker_url": BROKER_URL,
    "broker_transport_options": (
        {"polling_interval": 0.01}
        if EMBEDDED
        else {"socket_connect_timeout": 1, "socket_timeout": 10, "max_retries": 0}
    ),
    "broker_connection_retry_on_startup": True,
    "broker_connection_max_retries": None,
    "task_ignore_result": True,
    "task_publish_retry": False,
    "worker_enable_remote_control": False,
    "worker_hijack_root_logger": False,
    "worker_prefetch_multiplier": 0 if EMBEDDED else 1,
    "worker_redirect_stdouts": False,
}
