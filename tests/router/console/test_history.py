import pytest

from tests.router.http.client import Http


def test_the_charts_get_every_minute_and_null_for_one_that_is_unknown(cluster, queue):
    answer = Http(cluster.routers[0].http).get(f"/history?queues={queue},other&minutes=1440").json
    assert len(answer["minutes"]) == 1440
    assert answer["minutes"][0][1] is None
    assert 0 <= answer["now"] - answer["minutes"][-1][0] < 120_000


@pytest.mark.parametrize("query", ["", "queues=q&minutes=x", "queues=q&minutes=1441", "minutes=5"])
def test_a_bad_request_gets_its_problem_as_json(cluster, query):
    answer = Http(cluster.routers[0].http).get(f"/history?{query}")
    assert (answer.status, bool(answer.json["problem"])) == (400, True)
