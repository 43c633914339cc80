"""A worker that has only HTTP."""

import json
import os
import subprocess

from tests.router.http.client import finish
from tests.router.http.examples import blocks
from tests.support.waiting import eventually

PULL = "TaskService/Pull"


def test_a_pull_settles_the_last_batch_and_takes_the_next(http, api, queue):
    assert http.rpc(PULL, queues=[queue]).json == {}
    api.fill(queue, 2, payload=b"hi")
    [first] = http.rpc(PULL, queues=[queue], wait="30s").json["tasks"]
    assert (first["payload"], first["attempt"]) == ("aGk=", 1)
    done = {"leaseToken": first["leaseToken"], "complete": {"result": "eWVz"}}
    answer = http.rpc(PULL, queues=[queue], wait="30s", settlements=[done]).json
    assert answer["settled"] == [{"outcome": "SETTLE_OUTCOME_APPLIED"}]
    assert {first["key"], answer["tasks"][0]["key"]} == {"k0", "k1"}
    assert api.get(queue, first["key"]).result == b"yes"


def test_a_long_poll_gets_a_task_that_comes_later_unless_it_hung_up(http, api, queue):
    def start():
        waiting = http.start("POST", f"/v1/{PULL}", json.dumps({"queues": [queue], "wait": "50s"}))
        eventually(lambda: api.stats(queue).consumers == 1)
        return waiting

    api.configure(queue)
    start().close()
    eventually(lambda: api.stats(queue).consumers == 0)
    waiting = start()
    api.enqueue(queue, "k")
    assert [task["attempt"] for task in finish(waiting).json["tasks"]] == [1]


def test_the_end_of_the_request_is_no_disconnect(http, api, queue):
    api.enqueue(queue, "k")
    asked = {"wait": "30s", "lease": "3600s", "releaseOnDisconnect": True}
    [task] = http.rpc(PULL, queues=[queue], **asked).json["tasks"]
    assert api.get(queue, "k").lease_expire_time.ToJsonString() == task["leaseExpireTime"]


def test_a_pull_has_the_limits_of_the_rpc(http, queue):
    assert http.rpc(PULL).refused(400, "queues has 0 names")
    assert http.rpc(PULL, queues=[queue], maxTasks=10_001).refused(400, "max_tasks")


def test_the_manuals_worker_completes_a_task(cluster, api, queue):
    [script] = blocks("http.md", "sh")
    ours = script.replace("http://127.0.0.1:7471", cluster.http).replace("resize", queue)
    subprocess.run(ours, shell=True, check=True, timeout=60, env={**os.environ, "no_proxy": "*"})
    assert api.stats(queue).done == 1
