"""Reading the templates that this site's admins have written, as they are stored."""

from reservations.models import SiteTemplate


def site_template_names() -> set[str]:
    return set(SiteTemplate.objects.values_list("name", flat=True))


def find_site_template(name: str) -> SiteTemplate | None:
    return SiteTemplate.objects.filter(name=name).first()
