from django.contrib.auth.models import AbstractUser
from django.db import models

from reservations.models.base import Record


class User(AbstractUser):
    is_owner = models.BooleanField("may lend hosts", default=False)

    @property
    def may_lend(self) -> bool:
        return self.is_owner or self.is_superuser


class ApiToken(Record):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)

    def __str__(self) -> str:
        return self.name
