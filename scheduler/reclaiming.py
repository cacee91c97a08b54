"""Which GPUs to give back to an owner who wants some number of them."""

from collections.abc import Iterable, Sequence


def cheapest_gpus(count: int, uuids: Sequence[str], at_stake: Iterable[tuple[Sequence[str], float]]) -> list[str]:
    """Choose the `count` of `uuids` whose return loses the least work. Ties go to the earlier of `uuids`.

    `at_stake` has each running task's GPUs, and what stopping that task would lose. Taking one GPU of a task stops all
    of it, which makes this a knapsack problem.
    """
    positions = {uuid: position for position, uuid in enumerate(uuids)}
    # By the number of GPUs taken, up to `count`: the least loss for that many, and the positions of those GPUs.
    best: dict[int, tuple[float, list[int]]] = {0: (0, [])}
    for group, group_loss in _losses_by_group(uuids, at_stake).items():
        group_positions = sorted(positions[uuid] for uuid in group)
        best_with_group = dict(best)
        for taken_count, (loss, taken) in best.items():
            added = group_positions[: count - taken_count]
            new_count = taken_count + len(added)
            option = (loss + group_loss, sorted(taken + added))
            if new_count not in best_with_group or option < best_with_group[new_count]:
                best_with_group[new_count] = option
        best = best_with_group
    _, chosen = best[max(best)]
    return [uuids[position] for position in chosen]


def _losses_by_group(
    uuids: Sequence[str], at_stake: Iterable[tuple[Sequence[str], float]]
) -> dict[frozenset[str], float]:
    """Return what is lost by taking each group of GPUs that are used together. An idle GPU is a group of its own."""
    losses: dict[frozenset[str], float] = {}
    for gpus, loss in at_stake:
        # Tasks that share a card stop together, so their losses add up.
        if group := frozenset(gpus).intersection(uuids):
            losses[group] = losses.get(group, 0) + loss
    for uuid in uuids:
        if not any(uuid in group for group in losses):
            losses[frozenset([uuid])] = 0
    return losses
