from allauth.account.views import AccountInactiveView, LoginView, LogoutView
from allauth.socialaccount.providers.openid_connect import views as oidc
from django.urls import path, re_path

from reservations.web import accounts, booking, hosts, lending, notices, sign_on, tasks, tokens

urlpatterns = [
    path("", tasks.task_list, name="tasks"),
    path("book/", booking.book, name="book"),
    path("book/quote/", booking.quote, name="quote"),
    path("tasks/cancel/", tasks.cancel_chosen, name="cancel_tasks"),
    path("tasks/<pk>/rerun/", tasks.rerun, name="rerun_task"),
    path("tasks/<pk>/delete-files/", tasks.delete_files, name="delete_task_files"),
    path("notices/", notices.notice_list, name="notices"),
    path("tasks/<pk>/", tasks.detail, name="task"),
    path("tasks/<pk>/log/", tasks.log, name="task_log"),
    path("tasks/<pk>/cancel/", tasks.cancel, name="cancel_task"),
    path("tasks/<pk>/extend/", tasks.extend, name="extend_task"),
    path("tasks/<pk>/outputs.zip", tasks.all_outputs, name="task_outputs"),
    re_path(r"^tasks/(?P<pk>[^/]+)/outputs/(?P<path>[\s\S]+)\Z", tasks.output, name="task_output"),
    path("hosts/", hosts.host_list, name="hosts"),
    path("hosts/<pk>/", hosts.detail, name="host"),
    path("hosts/<pk>/telemetry/", hosts.charts, name="telemetry"),
    path("hosts/<pk>/offer/", hosts.offer, name="offer"),
    path("hosts/<pk>/join-token/", hosts.renew_join_token, name="renew_join_token"),
    path("hosts/<pk>/windows/", lending.add_window, name="add_window"),
    path("hosts/<pk>/reclaim/", lending.reclaim, name="reclaim"),
    path("hosts/<pk>/reclaim/undo/", lending.undo_reclaim, name="undo_reclaim"),
    path("windows/<pk>/delete/", lending.delete_window, name="delete_window"),
    path("tokens/", tokens.token_list, name="tokens"),
    path("tokens/<pk>/revoke/", tokens.revoke, name="revoke_token"),
    path("login/<pk>/", tokens.terminal_login, name="terminal_login"),
    path("invitations/<key>/", accounts.invitation, name="invitation"),
    path("setup/<key>/", accounts.setup, name="setup"),
    path("accounts/login/", LoginView.as_view(), name="account_login"),
    path("accounts/logout/", LogoutView.as_view(), name="account_logout"),
    path("accounts/inactive/", AccountInactiveView.as_view(), name="account_inactive"),
    path("accounts/oidc/<provider_id>/login/", sign_on.begin, name="openid_connect_login"),
    path("accounts/oidc/<provider_id>/login/callback/", oidc.callback, name="openid_connect_callback"),
    path("accounts/address/<key>/", accounts.confirm_address, name="confirm_address"),
    path("accounts/password/", accounts.forgot_password, name="forgot_password"),
    path("accounts/password/<uidb64>/<token>/", accounts.SetPasswordView.as_view(), name="set_password"),
]
