"""A command that trains the run-time predictor at once."""

from typing import Any

from django.core.management import BaseCommand

from reservations.services.prediction import training


class Command(BaseCommand):
    help = "Train the run-time predictor on the finished runs now. Workers do this by themselves as runs come in."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        model = training.train()
        if not options["verbosity"]:
            return
        if model:
            self.stdout.write(f"{model}. {model.verdict}")
        else:
            self.stdout.write("There are too few completed runs to train on.")
