"""The whole service as real processes, driven only through its command line and its API."""

from tests.support.deployment.clients import Api, Browser, from_now, unix
from tests.support.deployment.hosts import Host
from tests.support.deployment.processes import GPUTIDE, TIMEOUT_SECONDS, Process, clean_environment, run_command
from tests.support.deployment.sites import Site

__all__ = [
    "GPUTIDE",
    "TIMEOUT_SECONDS",
    "Api",
    "Browser",
    "Host",
    "Process",
    "Site",
    "clean_environment",
    "from_now",
    "run_command",
    "unix",
]
