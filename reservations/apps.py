"""The app's configuration, which completes the database's schema after each `migrate`."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class ReservationsConfig(AppConfig):
    name = "reservations"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from reservations.config.schema import complete_schema

        post_migrate.connect(complete_schema, sender=self)
