"""The pages for setting and changing a password."""

from typing import Any

from allauth.core import ratelimit
from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.views import PasswordChangeView, PasswordResetConfirmView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.views.generic import FormView

from gputide.core.units import counted
from reservations import access
from reservations.messages import AuditMessage
from reservations.services.base import events
from reservations.services.people import accounts, tokens
from reservations.web.forms import Form


class AddressForm(Form):
    email = forms.EmailField(label="Your e-mail address", max_length=254)


def forgot_password(request: HttpRequest) -> HttpResponse:
    """Mail a link for setting a new password. The reply is the same whether or not anyone has that address."""
    form = AddressForm(request.POST or None)
    if form.is_valid():
        email = form.cleaned_data["email"]
        if ratelimit.consume(request, action="reset_password", key=email.lower()):
            accounts.mail_password_link(email)
        return redirect(reverse("forgot_password", query={"sent": 1}))
    return render(request, "account/forgot_password.html", {"form": form, "sends_mail": bool(settings.MAIL_SERVER)})


class RevokingTokens(FormView):
    """A view that sets a password, and offers to revoke the tokens. They work whatever the password is."""

    def get_form(self, form_class: Any = None) -> Any:
        form = super().get_form(form_class)
        token_count = len(access.tokens(form.user)) if form.user else 0  # A mangled link names no user.
        if token_count:
            form.fields["revoke_tokens"] = forms.BooleanField(
                label=f"Also revoke my {counted(token_count, 'API token')}, in case someone else has had my password",
                required=False,
            )
        return form

    def form_valid(self, form: Any) -> HttpResponse:
        if form.cleaned_data.get("revoke_tokens"):
            for token in access.tokens(form.user):
                tokens.revoke(form.user, token)
            messages.success(self.request, "Your API tokens are revoked.")
        elif "revoke_tokens" in form.fields:
            messages.success(self.request, "Your API tokens still work. You can revoke them on the Account page.")
        return super().form_valid(form)


class SetPasswordView(RevokingTokens, PasswordResetConfirmView):
    template_name = "account/set_password.html"
    token_generator = accounts.password_link_tokens
    post_reset_login = True
    success_url = reverse_lazy("home")

    def form_valid(self, form: SetPasswordForm) -> HttpResponse:
        events.audit(form.user, "password_set", AuditMessage.PASSWORD_SET())
        return super().form_valid(form)


class ChangePasswordView(RevokingTokens, PasswordChangeView):
    template_name = "account/change_password.html"
    success_url = reverse_lazy("profile")

    def form_valid(self, form: PasswordChangeForm) -> HttpResponse:
        events.audit(form.user, "password_set", AuditMessage.PASSWORD_CHANGED())
        messages.success(self.request, "Your password is changed.")
        return super().form_valid(form)
