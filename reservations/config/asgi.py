"""The web application: Django on pools of threads, behind the layer that keeps long polls waiting."""

from django.core.wsgi import get_wsgi_application

from reservations.config.lingering import linger_after_unread_body
from reservations.config.transfers import Dispatcher
from reservations.longpoll import LongPolling

application = LongPolling(linger_after_unread_body(Dispatcher(get_wsgi_application())))
