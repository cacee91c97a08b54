"""Compute the figures for real requests in docs/borrowers/right-sizing.md, from the histories that the page names.

The settings of the memory margin are chosen on three histories and tested on the fourth, in turn. A run is sized only
from runs that had ended before it began.
"""

import argparse
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from gputide.core.history.loading import read_timed
from gputide.core.history.runs import Run
from predictor.sizing import MAX_RUNS, Size, Sizers
from predictor.sizing.floors import MEMORY_RISK, MarginSettings, Peaks

HISTORY_NAMES = ("chipseq", "eager", "iwd", "mag")
ASSUMED_SPREADS = (0.25, 0.5, 1, 1.5, 2)
SPREAD_FACTORS = (1, 1.5, 2, 3)
CANDIDATES = [MarginSettings(*values) for values in product(ASSUMED_SPREADS, SPREAD_FACTORS)]
EARLY_RUN_COUNTS = (5, 10, 20, 40)
# The last half of a history is sized in this many blocks.
BLOCK_COUNT = 5


class Score(NamedTuple):
    """How some settings do on one history."""

    memory_saved: float
    short: float
    """The share of runs that get less than their peak, when each is sized as it begins."""
    early_short: float
    """The share of a workload's later runs that exceed the floor from its first few, as a mean over the workloads."""

    @property
    def meets_risk(self) -> bool:
        return self.short <= MEMORY_RISK and self.early_short <= MEMORY_RISK


Scores = dict[MarginSettings, Score]


def score_candidates(runs: Sequence[Run]) -> Scores:
    runs_with_peaks: list[tuple[Run, Peaks | None]] = []
    early_cases: list[tuple[Peaks, list[Run]]] = []
    for workload_runs in _split_by_workload(runs):
        runs_with_peaks += _pair_with_known_peaks(workload_runs)
        early_cases += _find_early_cases(workload_runs)

    scores = {}
    for settings in CANDIDATES:
        given_mib = [_trim_to_floor(run, peaks, settings) for run, peaks in runs_with_peaks]
        sized_runs = [run for run, _ in runs_with_peaks]
        early_shares = [_share_above(peaks.floor_mib(settings), later_runs) for peaks, later_runs in early_cases]
        scores[settings] = Score(
            memory_saved=_share_of_memory_saved(sized_runs, given_mib),
            short=_share_short(sized_runs, given_mib),
            early_short=fmean(early_shares),
        )
    return scores


def choose_settings(scores_of_histories: Sequence[Scores]) -> MarginSettings:
    """Return the settings that save most memory, among those that meet the risk on every one of the histories."""
    saved_by_safe_settings = {}
    for settings in CANDIDATES:
        scores = [history_scores[settings] for history_scores in scores_of_histories]
        if all(score.meets_risk for score in scores):
            saved_by_safe_settings[settings] = fmean(score.memory_saved for score in scores)
    if not saved_by_safe_settings:
        raise SystemExit("None of the settings meets the risk. Add wider ones to the candidates.")
    return max(saved_by_safe_settings, key=saved_by_safe_settings.__getitem__)


def size_in_blocks(runs: Sequence[Run]) -> tuple[list[Run], list[Size]]:
    """Size the last half of a history as `gputide predict` would, each block from what had ended before it."""
    cuts = [len(runs) * (BLOCK_COUNT + block) // (2 * BLOCK_COUNT) for block in range(BLOCK_COUNT + 1)]
    sizes = []
    for first, end in pairwise(cuts):
        block_began_at = _began_at(runs[first])
        sizers = Sizers([run for run in runs if _ended_at(run) < block_began_at])
        sizes += [sizers.trim(run.job) for run in runs[first:end]]
    return list(runs[cuts[0] :]), sizes


def _split_by_workload(runs: Sequence[Run]) -> list[list[Run]]:
    """Return the runs of each workload, in the order in which they ended."""
    runs_by_workload = defaultdict(list)
    for run in sorted(runs, key=_ended_at):
        runs_by_workload[run.job.workload].append(run)
    return list(runs_by_workload.values())


def _pair_with_known_peaks(workload_runs: Sequence[Run]) -> Iterator[tuple[Run, Peaks | None]]:
    for run in workload_runs:
        ended_count = bisect_left(workload_runs, _began_at(run), key=_ended_at)
        ended_runs = workload_runs[:ended_count]
        yield run, Peaks.of(ended_runs[-MAX_RUNS:])


def _find_early_cases(workload_runs: Sequence[Run]) -> Iterator[tuple[Peaks, list[Run]]]:
    """Yield the peaks of a workload's first few runs, with all of the runs that began after those had ended."""
    for count in EARLY_RUN_COUNTS:
        first_runs = workload_runs[:count]
        peaks = Peaks.of(first_runs)
        later_runs = [run for run in workload_runs if _began_at(run) > _ended_at(first_runs[-1])]
        if peaks and later_runs:
            yield peaks, later_runs


def _trim_to_floor(run: Run, peaks: Peaks | None, settings: MarginSettings) -> int:
    asked_mib = run.job.memory_mib or 0
    return min(asked_mib, peaks.floor_mib(settings)) if peaks else asked_mib


def _share_of_memory_saved(runs: Sequence[Run], given_mib: Sequence[int]) -> float:
    return 1 - sum(given_mib) / sum(run.job.memory_mib or 0 for run in runs)


def _share_short(runs: Sequence[Run], given_mib: Sequence[int]) -> float:
    return fmean((run.peak_memory_mib or 0) > mib for run, mib in zip(runs, given_mib, strict=True))


def _share_above(floor_mib: int, runs: Sequence[Run]) -> float:
    return fmean((run.peak_memory_mib or 0) > floor_mib for run in runs)


def _began_at(run: Run) -> float:
    """These histories give a run's start as its submission."""
    return run.submitted_at or 0


def _ended_at(run: Run) -> float:
    return run.ended_at or 0


def print_held_out_results(histories: dict[str, list[Run]]) -> None:
    scores_by_history = {name: score_candidates(runs) for name, runs in histories.items()}
    print("Each history, with the settings that the other three choose:")
    for name, scores in scores_by_history.items():
        other_scores = [scores_by_history[other] for other in histories if other != name]
        settings = choose_settings(other_scores)
        score = scores[settings]
        print(
            f"{name}: {len(histories[name]):,} runs, {settings}, memory saved {score.memory_saved:.1%}, "
            f"short {score.short:.2%}, short after the first few runs {score.early_short:.2%}"
        )
    print(f"All four choose {choose_settings(list(scores_by_history.values()))}.")


def print_block_results(histories: dict[str, list[Run]]) -> None:
    print(f"The last half of each history in blocks, with the service's {MarginSettings()}:")
    for name, all_runs in histories.items():
        runs, sizes = size_in_blocks(all_runs)
        given_mib = [size.memory_mib or 0 for size in sizes]
        cpus_saved = 1 - sum(size.cpus or 0 for size in sizes) / sum(run.job.cpus or 0 for run in runs)
        print(
            f"{name}: {len(runs):,} runs, memory saved {_share_of_memory_saved(runs, given_mib):.1%}, "
            f"CPUs saved {cpus_saved:.1%}, short {_share_short(runs, given_mib):.2%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with history/")
    options = parser.parse_args()

    histories = {}
    for name in HISTORY_NAMES:
        runs = read_timed(options.data / f"history/nfcore-{name}.csv")
        histories[name] = sorted(runs, key=_began_at)
    print_held_out_results(histories)
    print()
    print_block_results(histories)


if __name__ == "__main__":
    main()
