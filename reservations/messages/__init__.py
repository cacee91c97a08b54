"""The messages that are stored with tasks, events and notices.

A message is a code with values. It is put into words only when it is shown, so a page can give its times in the
viewer's zone, and a wording can be improved without touching stored rows. To make one, call a member of one of the
enums with its values:

    TaskMessage.STARTING(host="lab-1")

A member's name is its stored code. So its words may change, but it keeps its name and gains no required value.
"""

from reservations.messages.audit import AuditMessage
from reservations.messages.hosts import HostMessage
from reservations.messages.notices import NoticeMessage
from reservations.messages.quotas import QuotaMessage
from reservations.messages.tasks import TaskMessage
from reservations.messages.wording import Message

__all__ = ["AuditMessage", "HostMessage", "Message", "NoticeMessage", "QuotaMessage", "TaskMessage"]
