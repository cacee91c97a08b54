"""Following the loops that a task's log shows, to find the one that stands for the whole task."""

from dataclasses import dataclass
from typing import NamedTuple

from gputide.agent.running.progress_lines import Count, Epoch, Line

# A bar stands for the task only if it spans this much of the run. The second of two equal bars spans half.
_MIN_SPANNED_SHARE = 0.6
_MAX_LOOPS = 1000


class Position(NamedTuple):
    done: float
    total: float


@dataclass
class _Loop:
    """A bar or a count of steps. Loops are told apart by their total."""

    count: Count
    is_within_an_epoch: bool
    epoch_changes_before: int
    spans_epochs: bool = False
    restarts: int = 0
    is_inside_another: bool = False
    is_an_unnamed_epoch: bool = False
    share_of_step: float | None = None
    """How far the bars inside it have got since its last step. It is None if it has had none."""

    @property
    def position(self) -> Position:
        done = self.count.done + (self.share_of_step or 0)
        return Position(done, self.count.total)

    @property
    def expected_seconds(self) -> float:
        return (self.count.elapsed_seconds or 0) + self.count.seconds_left

    def may_be_the_task(self, run_seconds: float) -> bool:
        if self.restarts or self.is_inside_another or self.count.done == self.count.total:
            return False
        if self.is_within_an_epoch and not self.spans_epochs:
            return False
        if self.share_of_step is not None:
            return True
        if self.is_an_unnamed_epoch and not self.spans_epochs:
            return False
        if self.count.elapsed_seconds is None:
            return True
        return self.expected_seconds >= _MIN_SPANNED_SHARE * (run_seconds + self.count.seconds_left)


class Loops:
    def __init__(self, epochs_asked_for: int | None) -> None:
        self._epochs_asked_for = epochs_asked_for
        self._loops_by_total: dict[float, _Loop] = {}
        self._followed: _Loop | None = None
        self._latest_outer_bar: _Loop | None = None
        self._epoch: Epoch | None = None
        self._share_of_epoch = 0.0
        self._epoch_changes = 0
        self._first_epoch_number = 1
        self._epochs_have_started_again = False

    def position_after(self, lines: list[Line], run_seconds: float) -> Position | None:
        """Take the log's new lines, and return how far the whole task has got."""
        moved_loops = []
        for line in lines:
            if line.epoch:
                self._enter_epoch(line.epoch)
                if line.ends_its_epoch:
                    self._share_of_epoch = 1
            if line.count:
                loop = self._move_loop(line.count, is_within_an_epoch=line.count_is_within_an_epoch)
                self._nest(loop, line.depth)
                moved_loops.append(loop)

        self._followed = self._outermost(moved_loops, run_seconds)
        in_epochs = self._position_in_epochs()
        if self._followed and (self._followed.spans_epochs or in_epochs is None):
            return self._followed.position
        return in_epochs or self._position_in_unnamed_epochs()

    def _enter_epoch(self, epoch: Epoch) -> None:
        previous = self._epoch
        if previous and epoch.count is None:
            # A line that only mentions an epoch, such as that of the best result so far, takes nothing back.
            if previous.count and epoch.number < previous.number:
                return
            epoch = Epoch(epoch.number, previous.count)
        if epoch.number == 0:
            self._first_epoch_number = 0
        if previous and epoch.number < previous.number:
            self._epochs_have_started_again = epoch.count == previous.count
        if previous is None or epoch.number != previous.number:
            self._epoch_changes += 1
            self._share_of_epoch = 0
        self._epoch = epoch

    def _move_loop(self, count: Count, *, is_within_an_epoch: bool) -> _Loop:
        if len(self._loops_by_total) >= _MAX_LOOPS:
            self._loops_by_total.clear()
        loop = self._loops_by_total.setdefault(count.total, _Loop(count, is_within_an_epoch, self._epoch_changes))
        if count.done < loop.count.done:
            loop.restarts += 1
        if count.done != loop.count.done and loop.share_of_step:
            loop.share_of_step = 0
        if count.done > loop.count.done and self._epoch_changes > loop.epoch_changes_before:
            loop.spans_epochs = True
        loop.count = count
        loop.is_an_unnamed_epoch = self._is_too_short_for_all_epochs(count)
        # The share never falls, since an epoch's validation has a bar of its own after that of its training.
        self._share_of_epoch = max(self._share_of_epoch, count.done / count.total)
        return loop

    def _is_too_short_for_all_epochs(self, count: Count) -> bool:
        """A bar over all of the epochs that the command asks for has the same number of steps for each of them."""
        is_a_bar = count.elapsed_seconds is not None
        return is_a_bar and count.total % (self._epochs_asked_for or 1) >= 1

    def _nest(self, loop: _Loop, depth: int) -> None:
        """A bar that is directly inside the outermost one shows how far that one's present step is."""
        if depth:
            loop.is_inside_another = True
        outer_bar = self._latest_outer_bar
        if not loop.is_inside_another:
            self._latest_outer_bar = loop
        elif depth == 1 and outer_bar and outer_bar is not loop:
            outer_bar.share_of_step = max(outer_bar.share_of_step or 0, loop.count.done / loop.count.total)

    def _outermost(self, moved_loops: list[_Loop], run_seconds: float) -> _Loop | None:
        """Return the loop that takes longest. Among loops that show no time, the one that is followed already wins."""
        loops = [self._followed, *moved_loops] if self._followed else moved_loops
        candidates = [loop for loop in loops if loop.may_be_the_task(run_seconds)]
        return max(candidates, key=lambda loop: (loop.spans_epochs, loop.expected_seconds), default=None)

    def _position_in_epochs(self) -> Position | None:
        epoch = self._epoch
        if epoch is None or self._epochs_have_started_again:
            return None
        if epoch.count:
            # Programs that count from 0 usually show the last epoch's number as the total, as in `Epoch 0/9`.
            total = epoch.count + 1 - self._first_epoch_number
        elif self._epochs_asked_for:
            total = self._epochs_asked_for
        else:
            return None
        earlier_epochs = epoch.number - self._first_epoch_number
        if earlier_epochs >= total:
            return None
        return Position(earlier_epochs + self._share_of_epoch, total)

    def _position_in_unnamed_epochs(self) -> Position | None:
        """Count the epochs by how often their bar has started again. Validation's bar is the one that takes less."""
        bars = [loop for loop in self._loops_by_total.values() if loop.is_an_unnamed_epoch]
        if self._epoch or not self._epochs_asked_for or not bars:
            return None
        training = max(bars, key=lambda loop: (loop.restarts, loop.expected_seconds))
        if training.restarts >= self._epochs_asked_for:
            return None
        done = training.restarts + training.count.done / training.count.total
        return Position(done, self._epochs_asked_for)
