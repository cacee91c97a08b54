"""The web application: Django on pools of threads, behind the layers for long polls and for sessions."""

from django.core.wsgi import get_wsgi_application

from reservations.config.lingering import linger_after_unread_body
from reservations.config.transfers import Dispatcher
from reservations.longpoll import LongPolling

django = get_wsgi_application()

# The relay uses the models, which can be imported only once Django is set up.
from reservations.relay.application import Relay  # noqa: E402

application = Relay(LongPolling(linger_after_unread_body(Dispatcher(django))))
