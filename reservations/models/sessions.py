"""The moment between a borrower's asking for a way into their task and its host's dialling in."""

from django.db import models

from reservations.models.base import Record
from reservations.models.reservations import Reservation, new_token


class SessionRequest(Record):
    """It is deleted once the host has dialled. An open session is only in its web server's memory."""

    reservation = models.ForeignKey(Reservation, models.CASCADE, related_name="session_requests")
    web_server_url = models.CharField(max_length=300, help_text="Where the borrower's connection waits.")
    key = models.CharField(max_length=64, default=new_token, editable=False, help_text="It names it there.")

    def __str__(self) -> str:
        return f"A session for reservation {self.reservation_id}"
