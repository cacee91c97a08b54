"""Fetching a model into the user's cache on this host, with the hub's own tool."""

import os
from http import HTTPStatus
from pathlib import Path

import httpx

from gputide.agent.environment.builders.scripts import Scripts
from gputide.agent.environment.preparation_steps import SetupFailed
from gputide.agent.environment.provisions import Provisions
from gputide.core.protocol import MODEL_HUB

_TOKEN_VARIABLE = "HF_TOKEN"
_PROBE_TIMEOUT_SECONDS = 10
_OWNERS_VARIABLES = ("HF_ENDPOINT", "HF_HUB_DISABLE_XET", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
_ONLINE_VARIABLES = {"HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "0"}
# $1 is the model's name. Most models have the same weights in several formats, and only one is fetched if it is
# safetensors. The files are only stored here. They are first loaded in the task's sandbox.
_FETCH = """model=$1 &&
download() {
    uv tool run --quiet --no-build --python "$PYTHON" --from 'huggingface-hub>=1,<3' hf download --quiet "$model" "$@"
} &&
snapshot=$(download --include '*.safetensors' --include '*.json' --include '*.txt' --include '*.model' \\
    --include '*.jinja' --include '*.tiktoken' --include '*.yaml' --include '*.py') &&
if [ -d "$snapshot" ] && [ -z "$(find "$snapshot" -name '*.safetensors')" ]; then download; fi &&
mkdir -p "$HF_HOME/fetched/$model/.whole" """


def fetch(scripts: Scripts, model_name: str, models: Path) -> None:
    """A model is marked once it is complete, so a host that has it does not need the hub."""
    if (models / "huggingface/fetched" / model_name / ".whole").exists():
        return
    variables = {name: os.environ[name] for name in _OWNERS_VARIABLES if name in os.environ} | _ONLINE_VARIABLES
    token = scripts.steps.assignment.secrets.get(_TOKEN_VARIABLE)
    if not token:
        variables["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
    try:
        scripts.run_trusted(
            f"Fetching the model {model_name}",
            _FETCH,
            Provisions(models=models),
            arguments=[model_name],
            variables=variables,
            secrets={_TOKEN_VARIABLE: token} if token else None,
        )
    except SetupFailed:
        if _is_hub_down(scripts.mirror.client, model_name):
            raise OSError("the model hub does not answer") from None
        raise


def _is_hub_down(client: httpx.Client, model_name: str) -> bool:
    hub = os.environ.get("HF_ENDPOINT", MODEL_HUB).rstrip("/")
    try:
        response = client.get(f"{hub}/api/models/{model_name}", timeout=_PROBE_TIMEOUT_SECONDS)
    except httpx.HTTPError:
        return True
    return response.is_server_error or response.status_code == HTTPStatus.TOO_MANY_REQUESTS
