"""The addresses of the borrowers' pages."""

from django.urls import path, re_path

from reservations.web.borrowers import booking, home, live_files, results, sharing, tasks, terminal, timeline

urlpatterns = [
    path("", home.home, name="home"),
    path("timeline/", timeline.timeline, name="timeline"),
    path("timeline/rows/", timeline.calendar_data, name="timeline_rows"),
    path("timeline/slot/", timeline.choose_slot, name="timeline_slot"),
    path("book/", booking.book, name="book"),
    path("book/quote/", booking.quote, name="quote"),
    path("uploads/", booking.begin_upload, name="uploads"),
    path("uploads/<pk>/", booking.send_chunk),
    path("tasks/", tasks.task_list, name="tasks"),
    path("tasks/chosen/", tasks.act_on_chosen, name="chosen_tasks"),
    path("tasks/shared/", sharing.shared_with_me, name="shared_tasks"),
    path("tasks/<pk>/", tasks.detail, name="task"),
    path("tasks/<pk>/log/", tasks.log, name="task_log"),
    path("tasks/<pk>/telemetry/", tasks.telemetry, name="task_telemetry"),
    path("tasks/<pk>/cancel/", tasks.cancel, name="cancel_task"),
    path("tasks/<pk>/results/", results.browse, name="task_results"),
    path("tasks/<pk>/outputs.zip", results.download_all, name="task_outputs"),
    re_path(r"^tasks/(?P<pk>[^/]+)/outputs/(?P<path>[\s\S]+)\Z", results.download, name="task_output"),
    re_path(r"^tasks/(?P<pk>[^/]+)/media/(?P<path>[\s\S]+)\Z", results.media, name="task_media"),
    path("tasks/<pk>/data-set/", results.keep_as_dataset, name="keep_results"),
    path("tasks/<pk>/terminal/", terminal.page, name="terminal"),
    path("tasks/<pk>/terminal/session/", terminal.open_session, name="terminal_session"),
    path("tasks/<pk>/share/", sharing.share, name="share_task"),
    path("tasks/<pk>/share/<share_id>/withdraw/", sharing.withdraw, name="withdraw_share"),
    path("tasks/<pk>/now/", live_files.browse, name="live_files"),
    path("tasks/<pk>/now/fetch/", live_files.fetch, name="fetch_live_files"),
    path("tasks/<pk>/now/copies/<copy_id>/", live_files.await_copy, name="live_copy"),
    path("tasks/<pk>/now/copies/<copy_id>/outputs.zip", live_files.download_all, name="live_zip"),
    re_path(r"^tasks/(?P<pk>[^/]+)/now/files/(?P<path>[\s\S]+)\Z", live_files.download, name="live_file"),
    re_path(r"^tasks/(?P<pk>[^/]+)/now/media/(?P<path>[\s\S]+)\Z", live_files.media, name="live_media"),
]
