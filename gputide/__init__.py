"""GPU time-sharing. The command line and the REST API are public; every Python module is private."""

__version__ = "0.1.0"
