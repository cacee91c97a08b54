"""The server's own address, and the commands for hosts that contain it."""

from django.conf import settings
from django.http import HttpRequest


def server_url(request: HttpRequest) -> str:
    """Return the address at which others reach this server, with no slash at its end."""
    return str(settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/"))


def install_command(request: HttpRequest, arguments: str) -> str:
    """Return the command that installs the agent. It has no sudo, because the script calls sudo itself."""
    return f"curl -fsS {server_url(request)}/agent/v1/install | sh -s -- {arguments}"


def join_instructions(request: HttpRequest, token: str) -> dict[str, str]:
    """Return a join token, with the two commands by which a host can use it."""
    return {
        "join_token": token,
        "join_command": (
            f"gputide agent run --server {server_url(request)} --token {token} --state-dir ~/.gputide-agent"
        ),
        "install_command": install_command(request, f"--token {token}"),
    }
