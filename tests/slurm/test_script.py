"""Reading a batch script."""

import pytest

from gputide.core.errors import InputError
from gputide.slurm import script
from tests.slurm.helpers import translate_job

SCRIPT = """#! /bin/bash --login

# A long comment.
#SBATCH -J "my job" -p gpu,debug  # either
#SBATCH --mem=16G #text
##SBATCH --gpus=8
# SBATCH --gpus=7
#SBATCH --nodes 1 #
#SBATCH -G 2 --qos=<qos> --error=${HOME}/e
module load cuda
#SBATCH --time=5
"""

SCRIPT_FOR_A_CLUSTER = """#!/bin/zsh
source ~/.bashrc
  conda activate x
cd src
# sbatch this
cd /scratch/me
export WORLD_SIZE=$SLURM_NTASKS
srun sh -c 'echo $SLURM_PROCID'
"""


@pytest.fixture(params=["\n", "\r\n"], ids=["unix", "windows"])
def script_text(request):
    return SCRIPT.replace("\n", request.param)


def test_a_script_is_read_as_slurm_reads_it(script_text):
    job = translate_job(command_line="--mem-per-gpu=1G", script_text=script_text)
    assert job.body == {
        "command": ["/bin/bash", "--login", ".gputide/job.sh"],
        "name": "my job",
        "gpus": 2,
        "cpus": 1,
        "memory_mib": 2048,
        "slurm": {},
    }


def test_everything_that_is_ignored_gets_a_note(script_text):
    job = translate_job(command_line="--mem-per-gpu=1G", script_text=script_text)
    late_directive_note, partition_note, qos_note, error_note = job.notes
    assert "line 11" in late_directive_note
    assert "--partition=gpu,debug" in partition_note
    assert "--qos=<qos>" in qos_note
    assert "--error=" in error_note


def test_a_script_is_sent_with_unix_line_endings(script_text):
    batch_script = script.read("job.sh", script_text.encode())
    assert batch_script.content == SCRIPT.encode()


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"python train.py\n", id="no shebang"),
        pytest.param(b"#!\n", id="no interpreter"),
        pytest.param(b"#!/bin/sh\n\0", id="binary"),
        pytest.param(b"#!/bin/sh\n" + b"#" * 2**22, id="too large"),
    ],
)
def test_a_file_that_is_no_batch_script_is_refused(data):
    with pytest.raises(InputError, match=r"job\.sh"):
        script.read("job.sh", data)


def test_lines_that_need_the_cluster_are_pointed_out():
    job = translate_job(command_line="-G1", script_text=SCRIPT_FOR_A_CLUSTER)
    assert "line 6." in job.notes[0]
    assert "only inside srun, so look at line 7." in job.notes[1]
    assert "/bin/zsh" in job.notes[2]
