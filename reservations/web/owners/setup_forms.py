"""The forms for a new host's name, for handing a host over, and for its settings."""

from typing import Any

from django import forms

from gputide.core.errors import InputError, shown
from reservations import access
from reservations.models import Host, User
from reservations.services.people import directory
from reservations.web.forms import Form, ParsedField, count_field, duration_field, size_field
from reservations.web.stale_forms import EditForm


class NameForm(Form):
    name = forms.CharField(max_length=64, widget=forms.TextInput({"placeholder": "lab-1"}))


class HandOverForm(Form):
    owner = forms.CharField(label="New owner", max_length=254, help_text="Their username or e-mail address.")


def _parse_accounts(text: str) -> dict[str, str]:
    """Read lines of `username = unix_account`. A name that stands alone is both."""
    accounts = {}
    for line in text.splitlines():
        words = line.replace("=", " ").split()
        if len(words) > 2:
            raise InputError(f"{shown(' '.join(words))} is more than a username and a Unix account.")
        if words:
            accounts[words[0]] = words[-1]
    return accounts


class SettingsForm(EditForm, NameForm):
    cpus = count_field(label="CPUs", if_empty="all", example="8")
    memory_mib = size_field(label="Memory", if_empty="all", example="64G")
    turnover_seconds = forms.IntegerField(label="Seconds between two tasks")
    gpu_shares = forms.BooleanField(label="Lend shares of a GPU too, which the card does not enforce", required=False)
    is_restricted = forms.BooleanField(label="Only these teams may book it", required=False)
    lent_to = forms.MultipleChoiceField(label="Teams", required=False, widget=forms.CheckboxSelectMultiple)
    team = forms.ChoiceField(
        label="Team that owns it", required=False, help_text="Its owners manage the host, and its members may book it."
    )
    holds = forms.BooleanField(label="Let people hold its GPUs and log in", required=False)
    accounts = ParsedField(
        _parse_accounts,
        label="Who has an account on it",
        widget=forms.Textarea({"rows": 4, "placeholder": "ada = alovelace", "spellcheck": "false"}),
        help_text="On each line a username here, and their Unix account if that differs. You make the accounts.",
    )
    ssh_address = forms.CharField(label="Address for ssh", required=False)
    no_show_seconds = duration_field(label="Release an unused hold after", required=True)

    def __init__(self, data: Any, user: User, host: Host) -> None:
        self._old_accounts = {account.user.username: account.name for account in host.accounts.all()}
        account_lines = [f"{username} = {name}" for username, name in sorted(self._old_accounts.items())]
        initial = {
            "name": host.name,
            "cpus": host.offered_cpus,
            "memory_mib": host.offered_memory_mib,
            "turnover_seconds": host.turnover_seconds,
            "gpu_shares": host.gpu_shares,
            "is_restricted": host.is_restricted,
            "lent_to": [team.name for team in host.borrowers.all()],
            "team": host.team.name if host.team else None,
            "holds": host.holds,
            "accounts": "\n".join(account_lines),
            "ssh_address": host.ssh_address,
            "no_show_seconds": host.no_show_seconds,
        }
        super().__init__(data, initial=initial)
        teams = list(directory.sort_teams(access.teams(user)))
        self.set_choices("lent_to", [(team.name, team.name) for team in teams])
        owner_choices = [(team.name, team.name) for team in teams if access.leads(user, team) or team == host.team]
        self.set_choices("team", [("", "None"), *owner_choices])
        self.fields["ssh_address"].widget.attrs["placeholder"] = host.hostname

    def api_body(self) -> dict[str, Any]:
        """Return the fields that have changed, as the API would be sent them."""
        values = self.cleaned_data
        body = {name: values[name] for name in self.changed_data if name != "is_restricted"}
        if "team" in body:
            body["team"] = values["team"] or None
        if "is_restricted" in self.changed_data or "lent_to" in self.changed_data:
            body["lent_to"] = values["lent_to"] if values["is_restricted"] else None
        if "accounts" in body:
            # The API removes an account only if it is null, so the old ones are null unless they are listed again.
            new_accounts = values["accounts"] or {}
            body["accounts"] = dict.fromkeys(self._old_accounts) | new_accounts
        return body
