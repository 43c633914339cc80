"""The filter may say "maybe" of a new key, but never "no" of a stored one."""

from random import Random

import pytest

from shardq_broker.core.identity_filter import IdentityFilter
from shardq_cluster.format.identity import SLOT_COUNT

EVERY_SLOT = bytearray([1]) * SLOT_COUNT


def keys(count, slot=0, prefix=b"k"):
    return [b"%s%s%d" % (slot.to_bytes(2), prefix, number) for number in range(count)]


def filled(stored, **options):
    known = IdentityFilter(**options)
    known.start_reading(EVERY_SLOT)
    known.add_page(sorted(stored), is_last=True)
    return known


@pytest.mark.parametrize("seed", range(20))
def test_no_stored_key_is_missed_while_pages_writes_and_moves_interleave(seed):
    random, slots = Random(seed), [0, 1, 7, SLOT_COUNT - 1]
    # So many in a slot that fingerprints collide.
    everything = [key for slot in slots for key in keys(4000, slot)]
    stored, served = set(random.sample(everything, 8000)), bytearray(SLOT_COUNT)
    known, page = IdentityFilter(most_rows=random.choice([7000, 100_000])), None
    for slot in slots:
        served[slot] = 1
    for _ in range(60):
        step = random.choices(["write", "read", "move"], [4, 8, 1])[0]
        if step == "write":
            named = set(random.sample(everything, 1500))
            known.add(named - stored)
            known.remove(named & stored)
            stored ^= named
        elif step == "move":
            slot = random.choice(slots)
            served[slot] ^= 1
            known.keep_only(served)
            if served[slot]:
                stored.update(keys(2000, slot))
        elif page is not None:
            known.add_page(page, is_last=len(page) < 1500)
            page = None
        elif (after := known.read_on_after()) is None:
            known.start_reading(served)
        else:
            page = sorted(key for key in stored if key > after)[:1500]
        assert len(known.maybe_stored(stored)) == len(stored)


def test_few_new_keys_need_a_read_and_deleted_ones_leave_no_trace():
    stored = keys(2500)
    known = filled(stored)
    assert len(known.maybe_stored(keys(10_000, prefix=b"new"))) < 120
    known.remove(stored)
    assert (known.rows, known.maybe_stored(stored)) == (0, [])


def test_past_its_limit_it_gives_up_slots_and_keeps_the_others():
    known = filled(keys(50, slot=1), most_rows=100)
    known.add(keys(60, slot=2))
    assert (known.rows, known.known_slots()) == (50, SLOT_COUNT - 1)
    assert known.maybe_stored(keys(1, 2, b"new") + keys(1, 3, b"new")) == keys(1, 2, b"new")


def test_a_crowded_slot_is_given_up_before_its_buckets_grow_slow():
    known = filled(keys(40_000) + keys(5, slot=1))
    assert (known.rows, known.known_slots()) == (5, SLOT_COUNT - 1)
