"""A stand-in for Slurm's srun, which starts a step's ranks on this host.

It is copied into a task's box, so it uses only the standard library and must run on Python 3.10.
"""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

_FOLLOWED_OPTIONS = {
    "ntasks",
    "ntasks-per-node",
    "tasks-per-node",
    "nodes",
    "cpus-per-task",
    "gpus-per-task",
    "chdir",
    "export",
    "kill-on-bad-exit",
}
# With one node and no other job, these ask for what happens anyway.
_NEEDLESS_OPTIONS = {"nodelist", "unbuffered", "jobid", "overlap", "exact", "job-name", "cpu-bind", "cpu_bind", "wait"}
_PASSED_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_MAX_RANKS = 1024
_SIGNAL_EXIT_CODE_BASE = 128
_NOT_FOUND_EXIT_CODE = 127


def main() -> None:
    options, command = _split_arguments(sys.argv[1:])
    if not command:
        _fail("it was given no command")
    if ignored := [f"--{name}" for name in options if name not in _FOLLOWED_OPTIONS | _NEEDLESS_OPTIONS]:
        _say(f"srun ignores {' '.join(ignored)}")
    if _read_count(options.get("nodes", "1").partition("-")[0]) > 1:
        _fail("a job has only one node here")

    per_node = options.get("ntasks-per-node") or options.get("tasks-per-node")
    rank_count = _read_count(options.get("ntasks") or per_node or os.environ.get("SLURM_TASKS_PER_NODE", "1"))
    environments = [_variables_of_rank(rank, rank_count, options) for rank in range(rank_count)]
    try:
        os.chdir(options.get("chdir", "."))
        if rank_count == 1:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvpe(command[0], command, environments[0])
        stops_at_a_failure = options.get("kill-on-bad-exit", "0") != "0"
        sys.exit(_run_ranks(command, environments, stops_at_a_failure=stops_at_a_failure))
    except OSError as error:
        _say(f"srun: {error.filename or command[0]}: {error.strerror}")
        sys.exit(_NOT_FOUND_EXIT_CODE)


def _split_arguments(words: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return the options by their long names, and the command."""
    known = json.loads(Path(__file__).with_suffix(".json").read_text())
    options = {}
    while words and words[0].startswith("-"):
        word = words.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        else:
            name = known["by_letter"].get(word[1:2], word[1:2])
            value = word[2:]
        # srun differs from sbatch in that this option's value may be left out.
        needs_value = known["takes_value"].get(name) and name != "kill-on-bad-exit"
        if needs_value and not value and words:
            value = words.pop(0)
        options[name] = value
    return options, words


def _read_count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _MAX_RANKS:
        _fail(f"{text!r} is not a number from 1 to {_MAX_RANKS}")
    return int(text)


def _variables_of_rank(rank: int, rank_count: int, options: dict[str, str]) -> dict[str, str]:
    variables = dict(os.environ)
    values = {
        "NTASKS": rank_count,
        "NPROCS": rank_count,
        "STEP_NUM_TASKS": rank_count,
        "STEP_TASKS_PER_NODE": rank_count,
        "STEP_NUM_NODES": 1,
        "STEP_NODELIST": variables.get("SLURM_JOB_NODELIST", "localhost"),
        "STEP_ID": 0,
        "PROCID": rank,
        "LOCALID": rank,
        "GTIDS": ",".join(map(str, range(rank_count))),
        "LAUNCH_NODE_IPADDR": "127.0.0.1",
    }
    if "SLURM_NTASKS_PER_NODE" in variables or "ntasks-per-node" in options:
        values["NTASKS_PER_NODE"] = rank_count
    if "cpus-per-task" in options:
        values["CPUS_PER_TASK"] = _read_count(options["cpus-per-task"])
    variables |= {f"SLURM_{name}": str(value) for name, value in values.items()}

    # The job as a whole has a thread for each CPU. Unless the script has changed that, the ranks divide them.
    job_cpus = variables.get("SLURM_CPUS_ON_NODE", "")
    if job_cpus.isdecimal() and variables.get("OMP_NUM_THREADS") == job_cpus:
        variables["OMP_NUM_THREADS"] = options.get("cpus-per-task") or str(max(1, int(job_cpus) // rank_count))
    if per_rank := options.get("gpus-per-task") or variables.get("SLURM_GPUS_PER_TASK"):
        _bind_gpus(variables, rank, rank_count, _read_count(per_rank.rpartition(":")[2]))
    for item in options.get("export", "").split(","):
        name, has_value, value = item.partition("=")
        if has_value:
            variables[name] = value
    return variables


def _bind_gpus(variables: dict[str, str], rank: int, rank_count: int, gpus_per_rank: int) -> None:
    """As in Slurm, --gpus-per-task shows each rank only its own GPUs."""
    gpus = variables.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if rank_count * gpus_per_rank > len(gpus):
        _fail(f"{rank_count} ranks with {gpus_per_rank} GPUs each need more GPUs than the job has")
    variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[rank * gpus_per_rank : (rank + 1) * gpus_per_rank])


def _run_ranks(command: list[str], environments: list[dict[str, str]], *, stops_at_a_failure: bool) -> int:
    """Run the ranks to their ends, and return the highest exit code."""
    awaited_signals = {signal.SIGCHLD, *_PASSED_SIGNALS}
    usual_mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited_signals)
    ranks = [
        subprocess.Popen(command, env=env, preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, usual_mask))
        for env in environments
    ]
    running = dict(enumerate(ranks))
    while running:
        received = signal.sigwaitinfo(awaited_signals)
        if received.si_signo != signal.SIGCHLD and _is_from_the_script(received.si_pid):
            for process in running.values():
                process.send_signal(received.si_signo)
        for rank, process in list(running.items()):
            if process.poll() is None:
                continue
            del running[rank]
            if process.returncode:
                _say(f"srun: rank {rank} has ended with code {_exit_code(process)}")
            if process.returncode and stops_at_a_failure:
                for other in running.values():
                    other.terminate()
    return max(_exit_code(process) for process in ranks)


def _is_from_the_script(sender_pid: int) -> bool:
    """The host signals every process itself, and a rank must not get its signal twice."""
    try:
        return sender_pid != 0 and os.getsid(sender_pid) == os.getsid(0)
    except ProcessLookupError:
        return True


def _exit_code(process: "subprocess.Popen[bytes]") -> int:
    code = process.returncode
    return code if code >= 0 else _SIGNAL_EXIT_CODE_BASE - code


def _say(text: str) -> None:
    print(f"[gputide: {text}]", file=sys.stderr, flush=True)


def _fail(cause: str) -> NoReturn:
    _say(f"srun cannot start the step: {cause}")
    sys.exit(1)


if __name__ == "__main__":
    main()
