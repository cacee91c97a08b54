"""Which webhooks a user may send notices to."""

from reservations.models import Destination
from reservations.services.notices import outbox


def test_a_microsoft_teams_webhook_may_have_the_options_that_choose_its_path_and_no_others(bo, settings):
    settings.NOTIFY_ALLOW = ["workflows://teams.example.org"]
    address = "workflows://teams.example.org/flow/signature"
    bo.ok("POST", "destinations/", {"url": f"{address}?pa=yes&route=12"})
    for options in ("template=/etc/passwd", "pa=yes&verify=no", "route=../other"):
        assert "only the options pa, route and ver" in bo.refusal_detail(
            "POST", "destinations/", {"url": f"{address}?{options}"}
        )


def test_only_what_the_operator_allows_is_a_destination(bo, webhook, settings):
    port = webhook.url.rpartition(":")[2]
    for url in ("json://127.0.0.1/x", f"jsons://127.0.0.1:{port}", f"json://127.0.0.1:{port}@localhost/", "syslog://x"):
        assert bo.refused("POST", "destinations/", {"url": url}) == (403, "destination_not_allowed")
    for url in (
        f"{webhook.url}/?template=file",
        f"{webhook.url} json://localhost",
        f"{webhook.url},json://localhost",
        "slack://x",
    ):
        assert bo.refused("POST", "destinations/", {"url": url}) == (400, "invalid")
    bo.ok("POST", "destinations/", {"url": f"{webhook.url}/private"})
    assert "private" not in str(list(Destination.objects.values()))
    assert "private" not in str(bo.ok("GET", "destinations/"))
    assert "private" not in str(bo.ok("GET", "audit/"))

    settings.NOTIFY_ALLOW = []
    outbox.send_due()
    assert webhook.posts == []


def test_a_redirect_is_not_followed(bo, webhook):
    webhook.status = 307
    bo.ok("POST", "destinations/", {"url": webhook.url})
    outbox.send_due()
    assert webhook.posts == []
