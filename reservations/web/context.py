"""The values that every template is given."""

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone


def site(request: HttpRequest) -> dict[str, str]:
    return {
        "banner": settings.BANNER,
        "sign_on": settings.OIDC_NAME if settings.OIDC_ISSUER else "",
        "zone": timezone.get_current_timezone_name(),
    }
