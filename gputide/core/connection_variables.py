"""The environment variables with which a host reaches its server, a package index and the model hub.

The install script passes them through sudo, and the service keeps them.
"""

CONNECTION_VARIABLES = (
    "https_proxy",
    "http_proxy",
    "all_proxy",
    "no_proxy",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "GPUTIDE_CA_FILE",
    "GPUTIDE_PACKAGE_INDEX",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_FIND_LINKS",
    "PIP_TRUSTED_HOST",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "HF_ENDPOINT",
    "MAMBA_CHANNEL_ALIAS",
    "UV_PYTHON_INSTALL_MIRROR",
)
