"""Limits that more than one side checks. docs/operators/settings.md lists every limit."""

MAX_FILES = 100_000
MAX_PATH_BYTES = 1024
MAX_FOLDER_BYTES = 100 * 2**30
MAX_RUN_SECONDS = 30 * 24 * 3600
MAX_LABEL = 200  # This counts characters.
MAX_PROJECT_NAME = 60
MAX_HISTORY_RUNS = 100_000

# A log keeps its beginning, where a program says what it is doing, and its end, where it says why it died.
LOG_HEAD_BYTES = 2**20
LOG_TAIL_BYTES = 8 * 2**20
LOG_CHUNK_BYTES = 2**20
