"""The page of a user's own account."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache

from reservations.api.authentication import user_of
from reservations.api.links import server_url
from reservations.api.people import change_address
from reservations.models import Feed, Notice
from reservations.services.people import accounts, calendar_feeds
from reservations.web import new_secrets
from reservations.web.forms import Form
from reservations.web.stale_forms import EditForm


class MailForm(EditForm, Form):
    email = forms.EmailField(label="E-mail address", max_length=254, required=False)
    kinds = forms.MultipleChoiceField(
        label="Mail me when", choices=Notice.Kind.choices, required=False, widget=forms.CheckboxSelectMultiple
    )


@login_required
@never_cache
def profile(request: HttpRequest) -> HttpResponse:
    """Show the account. A POST comes from one of the page's three forms: mail, right-sizing or a calendar feed."""
    user = user_of(request)
    initial = {"email": user.email, "kinds": _other_notice_kinds(user.muted_notices)}
    form = MailForm(request.POST if "save" in request.POST else None, initial=initial)
    if form.is_valid():
        with form.showing_refusals():
            accounts.mute(user, _other_notice_kinds(form.cleaned_data["kinds"]))
            email = form.cleaned_data["email"]
            is_link_mailed = change_address(request, email)
            messages.success(request, f"Open the link that is on its way to {email}." if is_link_mailed else "Saved.")
            return redirect("profile")
    if "right_size" in request.POST:
        accounts.set_right_size(user, request.POST["right_size"] == "on")
        messages.success(request, "Saved.")
        return redirect("profile")
    feed_subject = request.POST.get("feed", "")
    if feed_subject in Feed.Subject.values:
        feed_url = server_url(request) + calendar_feeds.make(user, feed_subject)
        return new_secrets.redirect_to_show(request, request.path, feed_url)
    context = {
        "form": form,
        "feed_url": new_secrets.find_secret(request),
        "sends_mail": bool(settings.MAIL_SERVER),
        "sizes_all": settings.RIGHT_SIZE,
    }
    return render(request, "web/profile.html", context)


def _other_notice_kinds(kinds: list[str]) -> list[str]:
    """The form shows the kinds that are mailed, and the account stores those that are not."""
    return [kind for kind in Notice.Kind.values if kind not in kinds]
