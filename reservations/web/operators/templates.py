"""The pages on which admins write task templates."""

from django import forms
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from gputide.templates import definitions
from reservations.api.authentication import user_of
from reservations.models import SiteTemplate
from reservations.services.tasks import site_templates, templates
from reservations.web import confirmation
from reservations.web.forms import posted
from reservations.web.operators.admin_only import for_admins
from reservations.web.stale_forms import EditForm

_EXAMPLE_DEFINITION = """title = "Say hello"
description = "What a borrower reads in the gallery."
command = ["python", "{script}", "--times={times}"]
work_units = "times"

[params.times]
type = "integer"
label = "How often"
default = 3
"""
_EXAMPLE_SCRIPT = "print('hello')\n"


class TemplateForm(EditForm, forms.ModelForm):
    class Meta:
        model = SiteTemplate
        fields = ("name", "definition", "script")
        widgets = {name: forms.Textarea({"rows": 16, "spellcheck": "false"}) for name in ("definition", "script")}
        help_texts = {"name": "What borrowers call it in a terminal."}
        error_messages = {"name": {"invalid": "Use letters, digits, - and _ alone."}}

    def clean_name(self) -> str:
        name = str(self.cleaned_data["name"])
        is_new_name = name != self.initial.get("name")
        if is_new_name and name in templates.available():
            raise forms.ValidationError("A template has that name. To change it, open it from the list.")
        return name


@for_admins
def template_list(request: HttpRequest) -> HttpResponse:
    site_names = site_templates.site_template_names()
    rows = [(template, name in site_names) for name, template in templates.available().items()]
    return render(request, "web/operators/templates.html", {"rows": rows})


@for_admins
def edit(request: HttpRequest, name: str = "") -> HttpResponse:
    """Write, change or delete a template. Saving a shipped one makes a copy, which takes its place."""
    stored_template = site_templates.find_site_template(name)
    if stored_template and "delete" in request.POST:
        if not confirmation.is_confirmed(request):
            return confirmation.ask(
                request,
                question=f"Delete the template {name}?",
                consequence="Its definition and its script are deleted for good. Booked tasks still run.",
                action="Delete the template",
                back=request.path,
            )
        templates.delete(user_of(request), stored_template)
        messages.success(request, f"The template {name} is deleted.")
        return redirect("templates")
    form = TemplateForm(posted(request), instance=stored_template or _new_template(request, name))
    if form.is_valid():
        templates.save(user_of(request), form.instance)
        messages.success(request, f"The template {form.instance} is saved.")
        return redirect("templates")
    return render(request, "web/operators/template.html", {"form": form, "name": name})


def _new_template(request: HttpRequest, name: str) -> SiteTemplate:
    """Return an unsaved copy of the shipped template with this name. With no name, return an example."""
    if not name:
        return SiteTemplate(definition=_EXAMPLE_DEFINITION, script=_EXAMPLE_SCRIPT)
    texts = definitions.shipped_texts().get(name)
    if texts is None and "version" in request.POST:
        return SiteTemplate()  # It has been deleted meanwhile. The form says that it is stale, and keeps its text.
    if texts is None:
        raise Http404
    definition, script = texts
    return SiteTemplate(name=name, definition=definition, script=script)
