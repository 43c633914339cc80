import pytest

from tests.support.stubs import fails_with

MIB = 1 << 20
CLUSTER = "/v1/AdminService/GetCluster"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ],
)
def test_another_sites_page_is_refused(http, api, queue, headers):
    call = f"/v1/queues/{queue}/call"
    assert http.post(call, prefer="respond-async", **headers).refused(403, "another site")
    assert http.get(f"{call}?key=k", **headers).refused(403)
    assert http.post(CLUSTER, **headers).refused(403)
    with fails_with("NOT_FOUND"):
        api.stats(queue)


def test_our_own_pages_and_links_from_others_are_served(http):
    assert http.post(CLUSTER, origin=f"http://{http.address}").status == 200
    assert http.post(CLUSTER, sec_fetch_site="same-origin").status == 200
    assert http.get("/metrics", sec_fetch_site="cross-site").status == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:7471", "[::1]:7471", "[::1]"])
def test_local_names_need_no_setting(http, host):
    assert http.post(CLUSTER, host=host).status == 200


@pytest.mark.parametrize("host", ["other.example", "127.0.0.1.other.example:7471", ""])
def test_an_unknown_host_gets_only_health(http, host):
    assert http.post(CLUSTER, host=host).refused(403, "router.hosts")
    assert http.get("/", host=host).refused(403, "router.hosts")
    assert http.get("/healthz", host=host).status == 200


def test_a_payload_may_reach_its_limit_and_no_more(http, api, queue):
    path = f"/v1/queues/{queue}/call"
    assert http.post(path, bytes(MIB), prefer="respond-async").status == 202
    assert http.post(path, bytes(MIB + 1)).refused(413, "1 MiB")
    assert http.post(path, iter([bytes(MIB), b"chunked"])).refused(413, "1 MiB")
    assert api.stats(queue).pending == 1


def test_a_client_that_is_still_sending_reads_its_refusal(http):
    path = "/v1/queues/q/call"
    assert http.post(path, bytes(16 * MIB), connection="close").refused(413, "1 MiB")


def test_a_client_that_asks_first_need_not_send(http):
    answer = http.post(CLUSTER, None, expect="100-continue", content_length=str(1 << 40))
    assert answer.refused(413, "64 MiB")


def test_a_compressed_body_is_not_taken_for_the_payload(http, queue):
    answer = http.post(f"/v1/queues/{queue}/call", b"\x1f\x8b", content_encoding="gzip")
    assert answer.refused(415, "uncompressed")


def test_half_a_body_makes_no_task(http, api, queue):
    path = f"/v1/queues/{queue}/call"
    http.start("POST", path, b"half", content_length="8", prefer="respond-async").close()
    assert http.post(path, b"whole", prefer="respond-async").status == 202
    assert [task.payload for task in api.pull(queue, 2)] == [b"whole"]
