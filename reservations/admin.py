"""The Django admin, for operators.

Accounts are edited here. Everything else is only read here, and its actions change it through services.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.contrib.admin.models import LogEntry
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.forms import UserChangeForm
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from reservations import models
from reservations.api.authentication import user_of
from reservations.messages import AuditMessage
from reservations.services.base import events
from reservations.services.base.errors import Invalid, Refused
from reservations.services.hosts import reclaims, registration, windows
from reservations.services.people import accounts, closing
from reservations.services.tasks import cancelling
from reservations.web.stale_forms import EditForm


class ReadOnlyAdmin(admin.ModelAdmin):
    """An admin whose rows can be changed only by its actions."""

    ordering: ClassVar[tuple[str, ...]] = ("-pk",)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def apply_service(
        self, request: HttpRequest, rows: QuerySet, service: Callable[[models.User, Any], object]
    ) -> None:
        """Call a service for each chosen row, and tell the operator how each call went."""
        for row in rows:
            try:
                service(user_of(request), row)
                self.message_user(request, f"{row}: done.")
            except Refused as refusal:
                self.message_user(request, f"{row}: {refusal}", messages.ERROR)


class AuditedAdmin(admin.ModelAdmin):
    """An admin that records each edit in the audit trail."""

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> LogEntry:
        return self._audit(request, super().log_addition(request, obj, message))

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> LogEntry:
        return self._audit(request, super().log_change(request, obj, message))

    def log_deletions(self, request: HttpRequest, queryset: QuerySet) -> Any:
        for row in queryset:
            message = AuditMessage.ROW_DELETED(kind=str(self.opts.verbose_name), row=str(row))
            events.audit(user_of(request), "edited", message)
        return super().log_deletions(request, queryset)

    def _audit(self, request: HttpRequest, entry: LogEntry) -> LogEntry:
        message = AuditMessage.ROW_EDITED(
            kind=str(self.opts.verbose_name), row=entry.object_repr, changes=str(entry.get_change_message())
        )
        events.audit(user_of(request), "edited", message)
        return entry


class AccountForm(EditForm, UserChangeForm):
    """Django's form, with the checks of the People page."""

    def clean(self) -> Any:
        super().clean()
        try:
            if "email" in self.changed_data:
                accounts.check_that_address_is_free(self.instance, self.cleaned_data.get("email", ""))
            for name in ("is_active", "is_superuser", "is_staff"):
                if name in self.changed_data and not self.cleaned_data[name]:
                    accounts.check_that_another_admin_remains(self.instance, field=name)
            if "is_active" in self.changed_data and not self.cleaned_data["is_active"]:
                self._check_that_no_host_is_left()
        except Refused as refusal:
            self.add_error(refusal.field, str(refusal))
        return self.cleaned_data

    def _check_that_no_host_is_left(self) -> None:
        if host_names := ", ".join(host.name for host in closing.hosts_of(self.instance)):
            advice = "Close the account on the People page, which asks what becomes of their hosts."
            raise Invalid("is_active", f"They own {host_names}. {advice}")


@admin.register(models.User)
class AccountAdmin(AuditedAdmin, UserAdmin):
    form = AccountForm
    list_display = ("username", "email", "is_owner", "is_superuser", "is_active")
    fieldsets = (*(UserAdmin.fieldsets or ()), ("Lending", {"fields": ("is_owner", "version")}))
    readonly_fields = ("last_login", "date_joined")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """An admin is demoted before they are deleted, which the last one cannot be."""
        is_admin = obj is not None and obj.is_superuser and obj.is_active
        return not is_admin and super().has_delete_permission(request, obj)

    def save_model(self, request: HttpRequest, obj: models.User, form: Any, change: bool) -> None:
        if "is_active" in form.changed_data:
            obj.access_version += 1
            transaction.on_commit(lambda: closing.follow_account(user_of(request), obj))
        super().save_model(request, obj, form, change)


@admin.register(models.ApiToken)
class ApiTokenAdmin(AuditedAdmin, ReadOnlyAdmin):
    list_display = ("name", "user", "created_at", "expires_at")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return user_of(request).is_superuser


@admin.register(models.Host)
class HostAdmin(ReadOnlyAdmin):
    list_display = ("name", "owner", "status", "isolation", "seen_at", "removed_at")
    search_fields = ("name", "id")
    ordering = ("name",)
    actions = ("drain", "remove")

    @admin.action(description="Drain: let running tasks finish, and start no more")
    def drain(self, request: HttpRequest, rows: QuerySet) -> None:
        self.apply_service(request, rows, lambda actor, host: reclaims.reclaim(actor, host, models.Reclaim.Mode.DRAIN))

    @admin.action(description="Remove, and shut the agent out")
    def remove(self, request: HttpRequest, rows: QuerySet) -> None:
        self.apply_service(request, rows, registration.remove)


@admin.register(models.Window)
class WindowAdmin(ReadOnlyAdmin):
    list_display = ("host", "kind", "start", "end", "timezone", "rrule")
    ordering = ("-created_at",)
    actions = ("withdraw",)

    @admin.action(description="Delete, and book the displaced tasks again")
    def withdraw(self, request: HttpRequest, rows: QuerySet) -> None:
        self.apply_service(request, rows, windows.delete)


class ProgramInline(admin.StackedInline):
    model = models.TaskProgram
    exclude = ("env", "asked")


class ResourcesInline(admin.StackedInline):
    model = models.TaskResources


class TimingInline(admin.StackedInline):
    model = models.TaskTiming


class ArrayInline(admin.StackedInline):
    model = models.TaskArray
    fk_name = "task"


@admin.register(models.Task)
class TaskAdmin(ReadOnlyAdmin):
    list_display = ("id", "user", "__str__", "state", "reason", "created_at")
    list_filter = ("state",)
    search_fields = ("id", "name", "user__username")
    ordering = ("-created_at",)
    list_select_related = ("user", *models.Task.DETAILS)
    inlines = (ProgramInline, ResourcesInline, TimingInline, ArrayInline)
    actions = ("cancel",)

    @admin.action(description="Cancel")
    def cancel(self, request: HttpRequest, rows: QuerySet) -> None:
        self.apply_service(request, rows, cancelling.cancel)


@admin.register(models.Reservation)
class ReservationAdmin(ReadOnlyAdmin):
    list_display = ("task_id", "host", "stage", "attempt", "starts_at", "stop_by")
    list_filter = ("stage",)
    ordering = ("-starts_at",)


@admin.register(models.Event)
class EventAdmin(ReadOnlyAdmin):
    list_display = ("at", "kind", "task_id", "host", "actor", "message")
    list_select_related = ("host", "actor")
    search_fields = ("kind", "task__id", "host__name")


@admin.register(models.Delivery)
class DeliveryAdmin(ReadOnlyAdmin):
    list_display = ("subject", "email", "destination", "tries", "due_at", "problem")


@admin.register(models.PastRun)
class PastRunAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "outcome", "prediction", "ended_at")
    list_filter = ("is_imported", "outcome")
    search_fields = ("workload",)


@admin.register(models.Trial)
class TrialAdmin(ReadOnlyAdmin):
    list_display = ("task_id", "created_at", "gpu_kind", "startup_seconds", "work_seconds", "inference", "error")
    search_fields = ("task__id",)


@admin.register(models.TrainedModel)
class TrainedModelAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "method", "created_at", "verdict")
    exclude = ("text",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).defer("text")
