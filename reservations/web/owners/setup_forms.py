from typing import Any

from django import forms

from gputide.core.errors import InputError, shown
from reservations import access
from reservations.models import Host, User
from reservations.services.people import directory
from reservations.web.forms import Form, ParsedField, duration_field, size_field


class NameForm(Form):
    name = forms.CharField(max_length=64, widget=forms.TextInput({"placeholder": "lab-1"}))


def _accounts(text: str) -> dict[str, str]:
    lines = [line.replace("=", " ").split() for line in text.splitlines() if line.strip()]
    if wrong := next((words for words in lines if len(words) > 2), None):
        raise InputError(f"{shown(' '.join(wrong))} is more than a username and a Unix account.")
    return {words[0]: words[-1] for words in lines if words}


class SettingsForm(NameForm):
    cpus = forms.IntegerField(label="CPUs", required=False, widget=forms.NumberInput({"placeholder": "all"}))
    memory_mib = size_field(label="Memory", example="all, or such as 64G")
    turnover_seconds = forms.IntegerField(label="Seconds between two tasks")
    gpu_shares = forms.BooleanField(label="Lend shares of a GPU too, which the card does not enforce", required=False)
    is_restricted = forms.BooleanField(label="Only these teams may book it", required=False)
    lent_to = forms.MultipleChoiceField(label="Teams", required=False, widget=forms.CheckboxSelectMultiple)
    team = forms.ChoiceField(
        label="Team that owns it", required=False, help_text="Its owners manage the host, and its members may book it."
    )
    holds = forms.BooleanField(label="Let people hold its GPUs and log in", required=False)
    accounts = ParsedField(
        _accounts,
        label="Who has an account on it",
        widget=forms.Textarea({"rows": 4, "placeholder": "ada = alovelace", "spellcheck": "false"}),
        help_text="On each line a username here, and their Unix account if that differs. You make the accounts.",
    )
    ssh_address = forms.CharField(label="Address for ssh", required=False)
    no_show_seconds = duration_field(label="Release an unused hold after", required=True)

    def __init__(self, data: Any, user: User, host: Host) -> None:
        self._accounts = {row.user.username: row.name for row in host.accounts.all()}
        same = ("name", "turnover_seconds", "gpu_shares", "is_restricted", "holds", "ssh_address", "no_show_seconds")
        initial = {name: getattr(host, name) for name in same} | {
            "cpus": host.offered_cpus,
            "memory_mib": host.offered_memory_mib,
            "lent_to": [team.name for team in host.borrowers.all()],
            "team": host.team and host.team.name,
            "accounts": "\n".join(f"{username} = {name}" for username, name in sorted(self._accounts.items())),
        }
        super().__init__(data, initial=initial)
        teams = list(directory.sort_teams(access.teams(user)))
        self.offer("lent_to", [(team.name, team.name) for team in teams])
        owning = [(team.name, team.name) for team in teams if access.leads(user, team) or team == host.team]
        self.offer("team", [("", "None"), *owning])
        self.fields["ssh_address"].widget.attrs["placeholder"] = host.hostname

    def changes(self) -> dict[str, Any]:
        """For the API's body."""
        given = self.cleaned_data | {"team": self.cleaned_data["team"] or None}
        changes = {name: given[name] for name in self.changed_data if name != "is_restricted"}
        if {"is_restricted", "lent_to"} & {*self.changed_data}:
            changes["lent_to"] = given["lent_to"] if given["is_restricted"] else None
        if "accounts" in changes:
            changes["accounts"] = dict.fromkeys(self._accounts) | (given["accounts"] or {})
        return changes
