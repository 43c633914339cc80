from shardq_broker.features.forwarding.receipts import apply_parcel, reason_to_skip
from shardq_cluster.format.identity import identity_in, slot_for
from shardq_cluster.format.records import RECEIPTS
from shardq_cluster.link.outcomes import AGAIN, APPLIED, NOT_YET
from shardq_cluster.v1.records_pb2 import Parcel, QueueSettings
from tests.broker.memory import new_shard

PARCEL = Parcel(tasks=[{"queue": "q", "key": "k"}])
RECEIPT = identity_in(slot_for("k"), RECEIPTS, "", "7")


def test_a_receipt_covers_its_parcel_and_all_earlier_ones():
    shard = new_shard()
    assert not reason_to_skip(shard, RECEIPT, 5, PARCEL)
    apply_parcel(shard, RECEIPT, 5, PARCEL)
    assert shard.queues["q"].pending() == 1
    assert [reason_to_skip(shard, RECEIPT, id_, PARCEL) for id_ in (4, 5, 6)] == [
        APPLIED,
        APPLIED,
        0,
    ]


def test_a_parcel_waits_for_its_slot_and_for_a_deletion():
    assert reason_to_skip(new_shard(owner="b"), RECEIPT, 1, PARCEL) == AGAIN
    shard = new_shard()
    shard.configure(QueueSettings(queue={"name": "q"}, version=1, deleting="operation"))
    assert reason_to_skip(shard, RECEIPT, 1, PARCEL) == NOT_YET
