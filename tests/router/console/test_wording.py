import pytest

from shardq_cluster.errors import InvalidField
from shardq_router.http.console import wording
from shardq_router.reports.paging import out_of_reach


@pytest.mark.parametrize(
    ("progress", "share"),
    [
        (b"0.5", 0.5),
        (b'{"done": 1, "failed": 2, "total": 4}', 0.25),
        (b'{"page": 3, "of": 4, "file": "a.pdf", "ok": true}', 0.75),
        (b'{"page": 1, "line": 2, "of": 4}', None),
        (b'{"page": 1, "of": 0}', None),
        (b'{"page": 1}', None),
    ],
)
def test_progress_has_a_share_only_if_that_is_plain(progress, share):
    assert wording.share_done(progress) == share


def test_text_without_spaces_is_still_cut():
    assert wording.shortened("a " + "x" * 20, 10) == "a xxxxxxx…"


def test_a_complaint_loses_its_place_in_a_batch():
    error = InvalidField("due_time", "is too late").within("tasks", 0)
    assert wording.complaint(error) == "the time is too late"


def test_several_shards_are_plural():
    assert str(out_of_reach(["a"])) == "shard a is out of reach"
    assert str(out_of_reach(["a", "b", "c"])) == "shards a, b and c are out of reach"
