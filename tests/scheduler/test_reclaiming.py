"""Which GPUs an owner gets back."""

from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from scheduler import cheapest_gpus

widths_and_losses = st.lists(st.tuples(st.integers(1, 3), st.integers(0, 20)), min_size=1, max_size=5)


@given(widths_and_losses, st.integers(1, 15))
def test_an_owner_gets_back_the_gpus_that_lose_least(tasks, count):
    uuids = []
    at_stake = []
    for number, (width, loss) in enumerate(tasks):
        gpus = [f"{number}.{index}" for index in range(width)]
        uuids += gpus
        at_stake.append((gpus, loss))
    count = min(count, len(uuids))

    def total_loss(taken):
        return sum(loss for gpus, loss in at_stake if set(gpus) & set(taken))

    chosen = cheapest_gpus(count, uuids, at_stake)
    assert len(set(chosen)) == count
    assert total_loss(chosen) == min(total_loss(taken) for taken in combinations(uuids, count))
