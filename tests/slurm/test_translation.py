"""Where a spelling has a result here, it is the one that Slurm 22.05 gave."""

import shlex
from datetime import UTC, datetime

import pytest

from gputide.core.errors import InputError
from gputide.slurm import options, script
from gputide.slurm.translation import translate

NOW = datetime(2026, 12, 25, 3, 56, tzinfo=UTC)


def job(line="", text="#!/bin/bash\n"):
    given, _, rest = options.split(shlex.split(line))
    return translate(script.read("job.sh", text.encode()), given, rest, NOW)


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        *(
            (f"--time={text}", {"time_seconds": 60 * minutes})
            for text, minutes in {"30": 30, "1:30": 2, "1:90:00": 150, "2-": 2880, "1-12:30:15": 2191}.items()
        ),
        *((f"--time={text}", {"time_seconds": None}) for text in ("0", "-1", "-5", "infinite", "00:00:00")),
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
        *((line, {"gpus": 0}) for line in ("--gres=gpu:0", "--gres=none", "--gpus=0")),
        ("--gpus-per-task=1 --ntasks-per-node=2 --gpus-per-node=2 --gres=gpu:2", {"gpus": 2, "cpus": 2}),
        ("--tres-per-task=gres/gpu:a100=2", {"gpus": 2, "gpu_model": "a100"}),
        ("-N 1-4 -w node[07]", {"host": "node07"}),
        ("--begin=now+60", {"not_before": "2026-12-25T03:57:00+00:00"}),
        ("--begin=02:00", {"not_before": "2026-12-26T02:00:00+00:00"}),
        ("--begin=tomorrow18:00", {"not_before": "2026-12-26T18:00:00+00:00"}),
        *((f"-b {text}", {"not_before": "2027-01-04T00:00:00+00:00"}) for text in ("01/04/27", "010427", "01.04")),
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
            {
                "after": [
                    {"task": n, "on": on} for n, on in zip("123", ("completed", "completed", "final"), strict=True)
                ]
            },
        ),
        ("--export=NONE,A=b=c --no-requeue", {"env": {"A": "b=c"}, "requeue": False}),
        ("--mail-type=begin,FAIL", {"notify": ["failed", "started"]}),
        ("--job x -o /scratch/%u/x-%j.out", {"name": "x", "slurm": {"output": "x-%j.out"}}),
        ("-vW -- --lr 1", {"command": ["/bin/bash", ".gputide/job.sh", "--lr", "1"]}),
    ],
)
def test_an_option_means_the_same_in_a_script_and_on_the_command_line(line, wanted):
    for made in [job(line), *([] if " -- " in line else [job(text=f"#!/bin/bash\n#SBATCH {line}\n")])]:
        assert {name: made.body.get(name) for name in wanted} == wanted


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *((f"--time={text}", "not a duration") for text in ("1.5", "1:2:3:4", "", "<time>", "${T}")),
        *((f"--mem={text}", "not a size") for text in ("-1", "abc")),
        ("--mem=1G --mem-per-cpu=1G", "exclude each other"),
        ("--gres=gpu:0.5", "not a number of GPUs"),
        *((f"--gres={text}", "not a resource") for text in ("gpu=1", "gres/gpu:1")),
        ("--begin=2027-02-30", "not a point in time"),
        ("--deadline=2020-01-01", "has passed"),
        ("--signal=USR1@65536", "at most"),
        *((f"--array={text}", "not an array") for text in ("3-1", "1-4:0", "a-b", "1%x")),
        ("--array=0-999999999", "at most 10,000"),
        *((line, "one host") for line in ("-N 2", "--nodes=2-4", "-w a,b", "-w n[1-2]", "-n 8 --ntasks-per-node=4")),
        ("hetjob", "one host"),
        *(
            (f"-d {text}", "cannot be kept")
            for text in ("singleton", "afterok:1?afterok:2", "after:1+5", "aftercorr:1")
        ),
        ("--gpu=1", "could be any of"),
        ("--colour=red", "no option"),
        ("-J two words", "quotation marks"),
        ("--time", "needs a value"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line(line, cause):
    with pytest.raises(InputError, match=f"^job.sh, line 2: .*{cause}"):
        job(text=f"#!/bin/bash\n#SBATCH {line}\n")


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


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_script_is_read_as_slurm_reads_it_and_nothing_is_dropped_in_silence(ending):
    made = job("--mem-per-gpu=1G", SCRIPT.replace("\n", ending))
    command = ["/bin/bash", "--login", ".gputide/job.sh"]
    assert made.body == {"command": command, "name": "my job", "gpus": 2, "cpus": 1, "memory_mib": 2048, "slurm": {}}
    assert len(made.notes) == 4
    for part, note in zip(("line 11", "--partition=gpu,debug", "--qos=<qos>", "--error="), made.notes, strict=True):
        assert part in note
    assert script.read("job.sh", SCRIPT.replace("\n", ending).encode()).content == SCRIPT.encode()


@pytest.mark.parametrize(
    "data", [b"", b"python train.py\n", b"#!\n", b"#!/bin/sh\n\0", b"#!/bin/sh\n" + b"#" * 2**22], ids=range(5)
)
def test_what_is_no_batch_script_is_refused(data):
    with pytest.raises(InputError, match=r"job\.sh"):
        script.read("job.sh", data)


def test_lines_that_need_the_cluster_are_pointed_out():
    notes = job(
        "-G1", "#!/bin/zsh\nsource ~/.bashrc\n  conda activate x\ncd src\n# sbatch this\ncd /scratch/me\n"
    ).notes
    assert ("line 2, 3, 6." in notes[0], "/bin/zsh" in notes[1]) == (True, True)
