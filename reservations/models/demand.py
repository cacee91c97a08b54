"""Forecasts of demand, and of when owners leave their GPUs idle."""

from django.db import models

from reservations.models.hosts import Host


class HourOfDemand(models.Model):
    """The whole site's guaranteed work in one hour. Each amount is a list of GPUs, CPUs and MiB of memory."""

    at = models.DateTimeField(primary_key=True)
    envelope = models.JSONField(help_text="As it was given when the hour began.")
    fallback = models.CharField(max_length=20, blank=True, help_text="Why that was not trusted.")
    demand = models.JSONField(null=True, blank=True, help_text="The mean, once the hour is over.")
    quiet = models.JSONField(default=list, blank=True, help_text="Of the week ahead: start, end and free GPUs.")
    load_ahead = models.JSONField(default=list, blank=True, help_text="The learned forecaster's, by hour.")

    def __str__(self) -> str:
        return f"Demand from {self.at}"


class Habits(models.Model):
    """When a host's owner has left its GPUs idle."""

    host = models.OneToOneField(Host, models.CASCADE, primary_key=True, related_name="+")
    measured_at = models.DateTimeField()
    zone = models.CharField(max_length=200)
    idle = models.JSONField(default=dict, help_text="By pattern and GPU: how often it was idle, and of how many times.")

    class Meta:
        verbose_name_plural = "habits"

    def __str__(self) -> str:
        return f"Habits of {self.host_id}"
