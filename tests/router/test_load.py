import pytest

from shardq_router.intake.load import Load, Overloaded


@pytest.mark.parametrize("size", [2 << 20, 16 << 20])
def test_large_requests_leave_room_for_small_ones_and_for_a_large_result(size):
    load = Load()
    for draining in (False, True):
        load.admit(size, draining=draining)
        with pytest.raises(Overloaded):
            for _ in range(1000):
                load.admit(size, draining=draining)
    for _ in range(1000):
        load.admit(1000)
