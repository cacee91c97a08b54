"""The record of who did what."""

import re

from django.test import Client

from reservations.models import User
from tests.reservations.cast import Person


def test_the_audit_trail_says_who_did_what_and_outlasts_their_account(lab, admin, owner, bo):
    temp = Person("temp", admin=True)
    temp.ok("POST", f"{lab.path}reclaim/", {"mode": "drain"})
    temp.ok("PATCH", "users/bo/", {"may_lend": True})
    admin.browser().post(f"/admin/reservations/user/{temp.user.pk}/delete/", {"post": "yes"})
    User.objects.filter(username="temp").delete()
    Client().post("/accounts/login/", {"login": "bo", "password": "correct horse"})
    assert admin.listed("audit/?actor=temp", "kind") == ["user_changed", "reclaimed", "token_made"]
    assert "temp" in owner.listed("audit/", "actor")
    assert bo.listed("audit/", "kind") == ["signed_in", "token_made"]


def test_edits_on_the_admin_pages_are_in_the_audit_trail(admin, bo):
    page = f"/admin/reservations/user/{bo.user.pk}/change/"
    client = admin.browser()
    date_joined_fields = dict(re.findall(r'name="(date_joined_\d)" value="([^"]+)"', client.get(page).text))
    client.post(
        page, {"username": "bo", "is_active": "on", "is_superuser": "on", "muted_notices": "[]", **date_joined_fields}
    )
    assert "Superuser status" in admin.listed("audit/?kind=edited", "message")[0]
