"""The Django app: what is stored, the services that change it, and the API and pages in front of them."""
