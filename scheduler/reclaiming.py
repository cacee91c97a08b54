"""Which GPUs to give back to an owner who wants some number of them."""

from collections.abc import Iterable, Mapping, Sequence


def cheapest_gpus(count: int, uuids: Sequence[str], at_stake: Iterable[tuple[Sequence[str], float]]) -> list[str]:
    """The `count` of `uuids` that lose the least. `at_stake` has each running task's GPUs, and what stopping it loses.

    Taking one GPU of a task stops all of it, which makes this a knapsack problem. Ties go to the earlier of `uuids`.
    """
    lots: dict[frozenset[str], float] = {}
    for gpus, loss in at_stake:  # tasks that share a card stop together
        if lot := frozenset(gpus).intersection(uuids):
            lots[lot] = lots.get(lot, 0) + loss
    lots |= {frozenset([uuid]): 0 for uuid in uuids if not any(uuid in lot for lot in lots)}
    position = {uuid: index for index, uuid in enumerate(uuids)}

    # GPUs gathered, counted no higher than are wanted -> the least loss for that many, and their positions.
    best: Mapping[int, tuple[float, list[int]]] = {0: (0, [])}
    for lot, loss in lots.items():
        grown = dict(best)
        for size, (lost, taken) in best.items():
            added = sorted(map(position.__getitem__, lot))[: count - size]
            option = lost + loss, sorted(taken + added)
            grown[size + len(added)] = min(option, grown.get(size + len(added), option))
        best = grown
    return [uuids[index] for index in best[max(best)][1]]
