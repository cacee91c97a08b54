"""Translating a job as `gputide sbatch` does, at a fixed time."""

import shlex
from datetime import UTC, datetime

from gputide.slurm import script
from gputide.slurm.options import split_options
from gputide.slurm.translation import translate

NOW = datetime(2026, 12, 25, 3, 56, tzinfo=UTC)


def translate_job(*, command_line="", script_text="#!/bin/bash\n"):
    split = split_options(shlex.split(command_line))
    batch_script = script.read("job.sh", script_text.encode())
    return translate(batch_script, split.options, split.arguments, NOW)
