"""The Content Security Policy that pages are sent with."""

import pytest

pytestmark = pytest.mark.django_db

COMMON_DIRECTIVES = {
    "default-src 'self'",
    "img-src 'self' data:",
    "object-src 'none'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
}


def directives(response):
    return set(response["Content-Security-Policy"].split("; "))


def test_a_page_may_load_only_the_sites_own_files(client):
    page = client.get("/", follow=True)
    assert directives(page) == COMMON_DIRECTIVES | {"style-src 'self'"}


def test_only_the_api_reference_may_have_inline_styles(client):
    reference = client.get("/api/v1/docs/")
    assert directives(reference) == COMMON_DIRECTIVES | {"style-src 'self' 'unsafe-inline'"}

    next_page = client.get("/", follow=True)
    assert "style-src 'self'" in directives(next_page)


def test_a_response_that_is_not_a_page_has_no_policy(client):
    assert "Content-Security-Policy" not in client.get("/api/v1/tasks/")


def test_there_is_no_policy_in_debug_mode(client, settings):
    settings.DEBUG = True
    assert "Content-Security-Policy" not in client.get("/", follow=True)
