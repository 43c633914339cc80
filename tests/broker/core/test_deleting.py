from types import SimpleNamespace

import pytest

from shardq_broker.core.deleting import count_deletable


@pytest.mark.parametrize(
    ("sizes", "count"),
    [([], 0), ([500, 1], 1), ([50, 49, 50, 1], 3), ([50, 50, 1], 2), ([None, 0, 99, None], 4)],
)
def test_a_turn_deletes_the_rows_that_begin_within_its_bytes(sizes, count):
    rows = [None if size is None else SimpleNamespace(size=size) for size in sizes]
    assert count_deletable(rows, 100) == count
