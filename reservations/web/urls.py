"""The addresses of all pages."""

from allauth.account.views import AccountInactiveView, LoginView, LogoutView
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.urls import include, path

from reservations.web import accounts, notices, passwords, profile, repeats, sign_on, tokens

urlpatterns = [
    path("", include("reservations.web.borrowers.urls")),
    path("", include("reservations.web.owners.urls")),
    path("", include("reservations.web.operators.urls")),
    path("already-sent/", repeats.already_sent, name="already_sent"),
    path("notices/", notices.notice_list, name="notices"),
    path("account/", profile.profile, name="profile"),
    path("account/password/", passwords.ChangePasswordView.as_view(), name="change_password"),
    path("tokens/", tokens.token_list, name="tokens"),
    path("tokens/<pk>/revoke/", tokens.revoke, name="revoke_token"),
    path("login/<pk>/", tokens.terminal_login, name="terminal_login"),
    path("invitations/<key>/", accounts.accept_invitation, name="invitation"),
    path("setup/<key>/", accounts.setup, name="setup"),
    path("accounts/login/", LoginView.as_view(form_class=accounts.SignInForm), name="account_login"),
    path("accounts/logout/", LogoutView.as_view(), name="account_logout"),
    path("accounts/inactive/", AccountInactiveView.as_view(), name="account_inactive"),
    path("accounts/oidc/<provider_id>/login/", sign_on.begin, name="openid_connect_login"),
    path("accounts/oidc/<provider_id>/login/callback/", oidc.callback, name="openid_connect_callback"),
    path("accounts/address/<key>/", accounts.confirm_address, name="confirm_address"),
    path("accounts/password/", passwords.forgot_password, name="forgot_password"),
    path("accounts/password/<uidb64>/<token>/", passwords.SetPasswordView.as_view(), name="set_password"),
]
