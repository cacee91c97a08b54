"""The models and their migrations agree."""

import io

from django.core.management import call_command


def test_the_migrations_match_the_models(db):
    output = io.StringIO()
    call_command("makemigrations", "--check", "--dry-run", stdout=output)
    assert "No changes" in output.getvalue()
