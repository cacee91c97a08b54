"""The addresses of the operators' pages."""

from django.urls import path

from reservations.web.operators import demand, health, invitations, people, predictor, quotas, teams, templates

urlpatterns = [
    path("health/", health.health, name="health"),
    path("predictor/", predictor.accuracy_report, name="predictor"),
    path("demand/", demand.demand_report, name="demand"),
    path("people/", people.people, name="people"),
    path("people/<int:pk>/", people.person, name="person"),
    path("audit/", people.audit, name="audit"),
    path("invite/", invitations.invite, name="invite"),
    path("invite/<pk>/withdraw/", invitations.withdraw, name="withdraw_invitation"),
    path("teams/", teams.team_list, name="teams"),
    path("teams/<pk>/", teams.detail, name="team"),
    path("teams/<pk>/members/<int:user_id>/remove/", teams.remove_member, name="remove_member"),
    path("teams/<pk>/delete/", teams.delete, name="delete_team"),
    path("quotas/", quotas.quota_list, name="quotas"),
    path("quotas/everyone/", quotas.edit, name="quota"),
    path("quotas/users/<int:user_id>/", quotas.edit, name="user_quota"),
    path("quotas/teams/<team_id>/", quotas.edit, name="team_quota"),
    path("templates/", templates.template_list, name="templates"),
    path("templates/new/", templates.edit, name="add_template"),
    path("templates/<name>/edit/", templates.edit, name="template"),
]
