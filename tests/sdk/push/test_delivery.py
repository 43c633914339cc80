import logging
import time
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from shardq._push.signing import Signer
from shardq.limits import MAX_PAYLOAD_BYTES
from tests.sdk.push.endpoint import cut_short, endless, hang
from tests.support.cluster import free_address
from tests.support.waiting import eventually

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
OLD, NEW = b"o" * 32, b"n" * 32


def test_a_request_describes_its_task_and_the_response_is_the_result(serve, push, attempt, queue):
    endpoint = serve(lambda request: request.reply(201, b"[1]", {"content-type": "text/x"}))
    push(f"{endpoint.url}/in?a=1")
    own = {"Content-Type": "image/png", "traceparent": TRACE, "url": f"{endpoint.url}/other"}
    task = attempt(b"\xff\0", key="order-81", headers=own)
    assert (task.state, task.result) == ("done", [1])
    assert task.result_headers == {"status": "201", "content-type": "text/x"}
    [request] = endpoint.requests
    assert (request.path, request.body) == ("/in?a=1", b"\xff\0")
    assert request.headers.items() >= {
        ("content-type", "image/png"),
        ("shardq-queue", queue),
        ("shardq-key", "order-81"),
        ("shardq-attempt", "1"),
        ("webhook-id", task.id),
        ("traceparent", TRACE),
    }
    assert "webhook-signature" not in request.headers


@pytest.mark.parametrize("own", [True, False])
def test_a_url_is_sent_as_given(serve, push, attempt, own):
    endpoint = serve()
    target = "/a%2Fb/%3a%40%7E//./c|[1]%?sig=x%2Fy%3A%40%2b+z&&b=%zz?/"
    url = f"{endpoint.url}{target}é#fragment"
    push(allow=[f"{endpoint.url}/a%2fb/*"]) if own else push(url)
    assert attempt(url=url).state == "done"
    assert endpoint.requests[0].path == f"{target}%C3%A9"


def test_connections_are_kept_and_cookies_are_not(serve, push, attempt, names):
    endpoint = serve(lambda request: request.reply(headers={"set-cookie": "a=b"}))
    names.answers["app.test"] = [["127.0.0.1"]]
    push(f"http://app.test:{endpoint.port}")
    for payload in {"a": 1}, b"text":
        assert attempt(payload).state == "done"
    first, second = endpoint.requests
    assert first.peer == second.peer and "cookie" not in second.headers
    assert first.headers["content-type"] == "application/json"
    assert second.headers["content-type"] == "application/octet-stream"


def test_a_tasks_text_adds_no_header(serve, push, attempt):
    endpoint, text = serve(), "é%41\r\nx-added: 1"
    push(endpoint.url)
    own = {"x-added": "1", "host": "other", "traceparent": text, "webhook-id": "mine"}
    task = attempt(key=text, group=text, headers=own)
    [request] = endpoint.requests
    assert not request.headers.keys() & {"x-added", "traceparent"}
    assert request.headers["webhook-id"] == task.id and request.headers["host"] in endpoint.url
    assert (
        unquote(request.headers["shardq-key"]) == unquote(request.headers["shardq-group"]) == text
    )
    refused = attempt(headers={"content-type": f"text/plain{text}"})
    assert refused.state == "dead" and "content-type" in refused.last_error
    assert len(endpoint.requests) == 1


def test_statuses_decide_the_outcome(serve, push, attempt):
    def answer(request):
        status = int(request.body)
        headers = {"location": "/moved", "retry-after": "7200" if status == 429 else "soon"}
        request.reply(status, b"because\0\xff" + b"x" * 100_000, headers)

    endpoint = serve(answer)
    push(endpoint.url)
    tasks = {status: attempt(status) for status in (302, 307, 404, 410, 429, 500)}
    for status, task in tasks.items():
        assert task.state == ("dead" if status == 410 else "pending")
        body, summary = task.last_error.splitlines()
        assert body.startswith("because") and len(body) <= 1024
        assert summary.startswith(f"HTTP {status} from {endpoint.url}")
    in_an_hour = datetime.now(UTC) + timedelta(hours=1)
    assert tasks[500].due_time < in_an_hour < tasks[429].due_time
    assert {request.path for request in endpoint.requests} == {"/"}


def test_the_time_limit_covers_responses_that_drip(serve, push, client, queue):
    starts = b"HTTP/1.1 500 No\r\nx: ", b"HTTP/1.1 500 No\r\n\r\n"
    urls = [serve(answer).url for answer in (hang, *(endless(s, b"x", 0.05) for s in starts))]
    for url in urls:
        client.enqueue(queue, key=url, headers={"url": url})
    push(allow=urls, timeout=0.5)
    for url in urls:
        error = eventually(lambda url=url: client.get(queue, url).last_error)
        assert error.endswith("timed out after 0.5 s") and client.get(queue, url).state != "dead"


def test_a_broken_exchange_fails_the_attempt_in_words_of_our_own(serve, push, attempt):
    cases = [
        (endless(b"HTTP/1.1 500 No\r\n", b"x: y\r\n" * 99, 0.001), "not valid HTTP"),
        (endless(b"HTTP/1.1 500 No\r\n\r\n", b"x" * 9999, 0), "HTTP 500"),
        (cut_short(b""), "the connection was closed"),
        (cut_short(b"hidden\r\n\r\n"), "not valid HTTP"),
        (cut_short(b"HTTP/1.1 500 No\r\ncontent-length: 9\r\n\r\nx"), "cut short"),
    ]
    urls = {serve(answer).url: expected for answer, expected in cases}
    urls[f"http://{free_address()}"] = "Connection refused"
    urls["http://absent.test"] = "not resolved"
    push(allow=list(urls))
    for url, expected in urls.items():
        task = attempt(url=f"{url}/hidden?hidden")
        assert task.state == "pending" and expected in task.last_error
        assert "hidden" not in task.last_error and "Traceback" not in task.last_error


@pytest.mark.parametrize("limit", [None, 100, 5 << 20])
def test_too_long_a_result_is_cut_and_says_so(serve, push, attempt, client, queue, limit):
    client.update_queue(queue, max_payload=limit)
    whole = serve(lambda request: request.reply(200, request.body))
    unending = serve(endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 65536, 0))
    push(allow=[whole.url, unending.url])
    largest = b"x" * (limit or MAX_PAYLOAD_BYTES)
    fits, cut = attempt(largest, url=whole.url), attempt(url=unending.url)
    assert fits.raw_result == cut.raw_result == largest
    assert "truncated" not in fits.result_headers and cut.result_headers["truncated"] == "true"


def test_a_request_may_outlast_its_lease(serve, push, client, queue):
    endpoint = serve(lambda request: (time.sleep(3), request.reply()))
    client.update_queue(queue, lease=2)
    push(endpoint.url)
    key = client.enqueue(queue).key
    eventually(lambda: client.get(queue, key).state == "done")
    assert client.get(queue, key).attempt == len(endpoint.requests) == 1


def test_the_reference_library_verifies_with_either_secret_of_a_rotation(serve, push, attempt):
    endpoint = serve()
    push(endpoint.url, signer=Signer([NEW, OLD]))
    assert "." not in attempt({"name": "é"}).id
    [request] = endpoint.requests
    for key in OLD, NEW:
        assert Webhook(key).verify(request.body, request.headers) == {"name": "é"}
    for key, body in (b"x" * 32, request.body), (NEW, b"{}"):
        with pytest.raises(WebhookVerificationError):
            Webhook(key).verify(body, request.headers)


def test_no_secret_reaches_an_error_and_no_body_a_log(serve, push, attempt, caplog):
    secret = b64encode(NEW)
    page = b"whsec_%s opensesame".ljust(970, b".") % secret + secret
    endpoint = serve(lambda request: request.reply(500, page))
    caplog.set_level(logging.DEBUG)
    push(f"http://me:opensesame@127.0.0.1:{endpoint.port}/?t=hidden", signer=Signer([NEW]))
    error = attempt().last_error
    assert endpoint.requests[0].headers["authorization"].startswith("Basic ")
    eventually(lambda: "HTTP 500" in caplog.text)
    assert error.startswith("whsec_***") and "..." not in caplog.text
    for text in secret[:8].decode(), "opensesame", "hidden":
        assert text not in error + caplog.text
