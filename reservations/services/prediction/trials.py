"""Finding the trial that tells of a task, predicting from it, and keeping how that has turned out."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace

from django.db.models import Max, Min

import predictor.trials
from gputide.core.history.runs import Job, Run
from predictor import Basis, Prediction
from predictor.calibration import Errors
from predictor.trials import Inference, Measurement, PastError
from reservations.models import State, Task, Trial

_LATEST_ERRORS = 500
_PACE_PARAM = "trial_steps_per_second"
_GPU_PARAM = "trial_gpu_percent"
_MEMORY_PARAM = "trial_memory_mib"


def command_key(task: Task) -> str:
    """Return a hash that is the same for tasks that differ only in their amount of work or their kind of hardware."""
    program = task.program
    likeness = [task.user_id, program.workload, program.variant, program.params, task.resources.gpus]
    text = json.dumps(likeness, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def latest(tasks: Sequence[Task]) -> list[Trial | None]:
    """Return the latest trial of each task's command."""
    keys = [command_key(task) for task in tasks]
    latest_ids = Trial.objects.filter(command_key__in=set(keys)).values("command_key").annotate(latest=Max("pk"))
    trials_by_key = {trial.command_key: trial for trial in Trial.objects.filter(pk__in=latest_ids.values("latest"))}
    return [trials_by_key.get(key) for key in keys]


def known_at_start(task: Task) -> Trial | None:
    """Return the trial that was the latest when a task first started. The task's own earlier attempts came later."""
    first_start = task.reservations.aggregate(first=Min("started_at"))["first"]
    if first_start is None or goes_on_from_earlier_run(task):
        return None
    return Trial.objects.filter(command_key=command_key(task), created_at__lte=first_start).last()


def goes_on_from_earlier_run(task: Task) -> bool:
    """Whether a task is given the files that its own program has left, and so may have only part of the work to do."""
    handed_over = task.origin.dependencies.exclude(path="")
    return handed_over.filter(earlier__program__workload=task.program.workload).exists()


def with_measurements(job: Job, trial: Trial | None) -> Job:
    """Add what a job's trial has measured to its parameters, so that the model can learn from that too."""
    if trial is None:
        return job
    measured = {
        _PACE_PARAM: 1 / trial.seconds_per_step if trial.seconds_per_step else None,
        _GPU_PARAM: trial.gpu_percent,
        _MEMORY_PARAM: trial.peak_memory_mib,
    }
    known = {name: value for name, value in measured.items() if value is not None}
    return replace(job, params={**job.params, **known})


def without_measurements(run: Run) -> Run:
    measured_names = (_PACE_PARAM, _GPU_PARAM, _MEMORY_PARAM)
    params = {name: value for name, value in run.job.params.items() if name not in measured_names}
    return replace(run, job=replace(run.job, params=params))


def is_better_than(trial: Trial, from_history: Prediction | None) -> bool:
    """A model that knows the job is trusted more, unless the borrower has just had the job checked."""
    is_known_to_the_model = from_history is not None and from_history.basis is Basis.TRAINED
    return trial.outranks_model or not is_known_to_the_model


def calibrate() -> dict[Inference, Errors]:
    """Return the errors of the latest predictions from trials, whoever's they were."""
    newest_first = Trial.objects.filter(error__isnull=False).order_by("-pk")
    rows = newest_first.values_list("inference", "error", "is_error_a_lower_bound")[:_LATEST_ERRORS]
    past_errors = [PastError(Inference(inference), error or 0, is_cut_off) for inference, error, is_cut_off in rows]
    return predictor.trials.calibrate(past_errors)


def predict(trial: Trial, job: Job, errors_by_inference: dict[Inference, Errors]) -> Prediction:
    return predictor.trials.predict(_measurement(trial), job, errors_by_inference)


def record_error(trial: Trial, run: Run) -> None:
    """Keep how a run compares with its trial. Only the first to complete counts, so no array outweighs the rest."""
    has_final_error = trial.error is not None and not trial.is_error_a_lower_bound
    if has_final_error or run.outcome not in (State.COMPLETED, State.TIMEOUT) or run.run_seconds <= 0:
        return
    measurement = _measurement(trial)
    trial.inference = measurement.inference_for(run.job)
    trial.error = math.log(run.run_seconds / measurement.seconds_for(run.job))
    trial.is_error_a_lower_bound = run.outcome == State.TIMEOUT
    trial.save()


def _measurement(trial: Trial) -> Measurement:
    return Measurement(
        trial.job,
        startup_seconds=trial.startup_seconds,
        work_seconds=trial.work_seconds,
        is_whole=trial.is_whole,
        is_part_of_array=trial.is_part_of_array,
        gpu_percent=trial.gpu_percent,
    )
