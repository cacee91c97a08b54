"""What each of sbatch's options becomes. Each expected value is the one that Slurm 22.05 gave."""

import pytest

from gputide.core.errors import InputError
from tests.slurm.helpers import translate_job

# Each entry has some options, and the fields of the body that they give. None stands for a field that is left out.
ACCEPTED_OPTIONS = [
    ("--time=30", {"time_seconds": 1800}),
    ("--time=1:30", {"time_seconds": 120}),
    ("--time=1:90:00", {"time_seconds": 9000}),
    ("--time=2-", {"time_seconds": 172800}),
    ("--time=1-12:30:15", {"time_seconds": 131460}),
    ("--time=0", {"time_seconds": None}),
    ("--time=-1", {"time_seconds": None}),
    ("--time=-5", {"time_seconds": None}),
    ("--time=infinite", {"time_seconds": None}),
    ("--time=00:00:00", {"time_seconds": None}),
    ("-t 5 -t10", {"time_seconds": 600}),
    ("--mem=100K", {"memory_mib": 1}),
    ("--mem 4GB", {"memory_mib": 4096}),
    ("--mem=0", {"memory_mib": None, "all_memory": True}),
    ("--exclusive --mem=4G", {"memory_mib": None, "all_memory": True}),
    ("--mem-per-gpu=2G --gpus=2", {"memory_mib": 4096, "min_gpu_memory_mib": None}),
    ("--mem-per-cpu=2048 -c 3 -n 2", {"memory_mib": 12288, "cpus": 6}),
    ("--cpus-per-gpu=8 -G 2", {"cpus": 16}),
    ("--gres=gpu", {"gpus": 1, "gpu_model": None}),
    ("--gres=gres:gpu:2", {"gpus": 2}),
    ("--gres gpu:h100-47:3,tmpfs:10G", {"gpus": 3, "gpu_model": "h100-47"}),
    ("--gres=gpu:a100", {"gpus": 1, "gpu_model": "a100"}),
    ("--gpus=a100", {"gpus": 1, "gpu_model": "a100"}),
    ("--gres=gpu:0", {"gpus": 0}),
    ("--gres=none", {"gpus": 0}),
    ("--gpus=0", {"gpus": 0}),
    ("--gpus-per-task=1 --ntasks-per-node=2 --gpus-per-node=2 --gres=gpu:2", {"gpus": 2, "cpus": 2}),
    ("--tres-per-task=gres/gpu:a100=2", {"gpus": 2, "gpu_model": "a100"}),
    ("-N 1-4 -w node[07]", {"host": "node07"}),
    ("--begin=now+60", {"not_before": "2026-12-25T03:57:00+00:00"}),
    ("--begin=02:00", {"not_before": "2026-12-26T02:00:00+00:00"}),
    ("--begin=tomorrow18:00", {"not_before": "2026-12-26T18:00:00+00:00"}),
    ("-b 01/04/27", {"not_before": "2027-01-04T00:00:00+00:00"}),
    ("-b 010427", {"not_before": "2027-01-04T00:00:00+00:00"}),
    ("-b 01.04", {"not_before": "2027-01-04T00:00:00+00:00"}),
    ("--begin=2027-01-04", {"not_before": "2027-01-04T00:00:00+00:00"}),
    ("--begin=2027-01-04T19:00:30", {"not_before": "2027-01-04T19:00:30+00:00"}),
    ("--begin=0104-19:00", {"not_before": "2027-01-04T19:00:00+00:00"}),
    ("--wrap 'python a.py | tee log'", {"command": ["/bin/sh", "-c", "python a.py | tee log"]}),
    ("--deadline=now+2hours", {"deadline": "2026-12-25T05:56:00+00:00"}),
    ("--signal=RB:10@65535", {"signal": {"name": "USR1", "lead_seconds": 65535}}),
    ("--array=1-3,7,10-20:5%3", {"array": {"indices": [1, 2, 3, 7, 10, 15, 20], "max_running": 3}}),
    ("-a [2,1,1]%0", {"array": {"indices": [1, 2], "max_running": None}}),
    (
        "-d afterok:1:2,afterany:3",
        {"after": [{"task": "1", "on": "completed"}, {"task": "2", "on": "completed"}, {"task": "3", "on": "final"}]},
    ),
    ("--export=NONE,A=b=c --no-requeue", {"env": {"A": "b=c"}, "requeue": False}),
    ("--mail-type=begin,FAIL", {"notify": ["failed", "started"]}),
    ("--job x -o /scratch/%u/x-%j.out", {"name": "x", "slurm": {"output": "x-%j.out"}}),
]

# Each entry has some options, and a part of the message with which they are refused.
REFUSED_OPTIONS = [
    ("--time=1.5", "not a duration"),
    ("--time=1:2:3:4", "not a duration"),
    ("--time=", "not a duration"),
    ("--time=<time>", "not a duration"),
    ("--time=${T}", "not a duration"),
    ("--mem=-1", "not a size"),
    ("--mem=abc", "not a size"),
    ("--mem=1G --mem-per-cpu=1G", "exclude each other"),
    ("--gres=gpu:0.5", "not a number of GPUs"),
    ("--gres=gpu=1", "not a resource"),
    ("--gres=gres/gpu:1", "not a resource"),
    ("--begin=2027-02-30", "not a point in time"),
    ("--deadline=2020-01-01", "has passed"),
    ("--signal=USR1@65536", "at most"),
    ("--array=3-1", "not an array"),
    ("--array=1-4:0", "not an array"),
    ("--array=a-b", "not an array"),
    ("--array=1%x", "not an array"),
    ("--array=0-999999999", "at most 10,000"),
    ("-N 2", "one host"),
    ("--nodes=2-4", "one host"),
    ("-w a,b", "one host"),
    ("-w n[1-2]", "one host"),
    ("-n 8 --ntasks-per-node=4", "one host"),
    ("hetjob", "one host"),
    ("-d singleton", "cannot be kept"),
    ("-d afterok:1?afterok:2", "cannot be kept"),
    ("-d after:1+5", "cannot be kept"),
    ("-d aftercorr:1", "cannot be kept"),
    ("--gpu=1", "could be any of"),
    ("--colour=red", "no option"),
    ("-J two words", "quotation marks"),
    ("--time", "needs a value"),
]


def body_fields(job, names):
    return {name: job.body.get(name) for name in names}


@pytest.mark.parametrize(("options", "expected_fields"), ACCEPTED_OPTIONS)
def test_an_option_is_read_from_the_command_line(options, expected_fields):
    job = translate_job(command_line=options)
    assert body_fields(job, expected_fields) == expected_fields


@pytest.mark.parametrize(("options", "expected_fields"), ACCEPTED_OPTIONS)
def test_an_option_means_the_same_in_a_script(options, expected_fields):
    job = translate_job(script_text=f"#!/bin/bash\n#SBATCH {options}\n")
    assert body_fields(job, expected_fields) == expected_fields


def test_words_after_two_dashes_go_to_the_script():
    job = translate_job(command_line="-vW -- --lr 1")
    assert job.body["command"] == ["/bin/bash", ".gputide/job.sh", "--lr", "1"]


@pytest.mark.parametrize(("options", "cause"), REFUSED_OPTIONS)
def test_an_option_that_cannot_be_honoured_is_refused_with_its_line(options, cause):
    with pytest.raises(InputError, match=f"^job.sh, line 2: .*{cause}"):
        translate_job(script_text=f"#!/bin/bash\n#SBATCH {options}\n")


@pytest.mark.parametrize("gres", ["gpu:1,VramPerGpu:40G", "gpumem:40g,gpu", "gpu:1,gpu_mem:40960M"])
def test_a_clusters_own_resource_for_gpu_memory_is_asked_for(gres):
    job = translate_job(command_line=f"--gres={gres}")
    assert job.body["min_gpu_memory_mib"] == 40960
    assert job.notes == []


def test_gpu_memory_needs_its_unit():
    with pytest.raises(InputError, match="could be in MiB or in GiB"):
        translate_job(command_line="--gres=gpu:1,vram:40")
