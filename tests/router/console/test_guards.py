import re

import pytest

from shardq_router.http.console.links import local
from shardq_router.http.console.routes import PAGES

# The charts fetch this one as JSON.
SHOWN = [path for path in PAGES if path != "/history"]


def test_without_tokens_there_is_no_login_but_forms_are_still_checked(api, queue, visitor):
    api.enqueue(queue)
    home = visitor.get("/login")
    assert home.address == "/" and "Log out" not in home.buttons()
    assert visitor.post(f"/queue/pause?name={queue}", {}).status == 403
    assert visitor.get("/queue/pause", name=queue).status == 405
    assert api.pull_one(queue)


@pytest.mark.parametrize("path", SHOWN)
def test_a_page_has_a_policy_and_loads_only_the_routers_own_files(visitor, path):
    page = visitor.get(path)
    assert page.status in (200, 400, 404)
    policy = dict(
        each.split(maxsplit=1) for each in page.headers["content-security-policy"].split(";")
    )
    assert set(policy.values()) == {"'self'", "'none'"}
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert page.headers["cache-control"] == "no-store"

    loaded = [each["href"] for each in page.all("link")] + [
        each["src"] for each in page.all("script")
    ]
    assert loaded and all(visitor.get(address).status == 200 for address in loaded)


def test_another_sites_requests_are_refused(api, queue, visitor):
    api.enqueue(queue)
    fields = {"csrf": visitor.get("/queue", name=queue).all("input", name="csrf")[0]["value"]}
    elsewhere = {"origin": "https://elsewhere.example", "sec-fetch-site": "cross-site"}
    assert visitor.post(f"/queue/pause?name={queue}", fields, elsewhere).status == 403
    assert visitor.get("/", {"host": "elsewhere.example"}).status in range(400, 500)
    assert api.pull_one(queue)


@pytest.mark.parametrize(
    "address",
    ["//a.example", "/\\a.example", "https://a.example/", "/\t/a.example", "/?a\r\nb: c", ""],
)
def test_next_never_leads_off_the_site(address):
    assert local(address) == "/"


def test_the_manual_lists_every_page_and_its_addresses_work(api, queue, visitor, pytestconfig):
    manual = (pytestconfig.rootpath / "docs" / "console.md").read_text()
    assert set(re.findall(r"^\| `(/\w*)` \| [A-Z]\w+\W", manual, re.M)) == {*SHOWN} - {
        "/login",
        "/task/download",
    }
    api.enqueue(queue)
    examples = re.findall(r"`(/\w+\?[^`]+)`", manual.replace("emails", queue))
    assert examples and all(visitor.get(address).status == 200 for address in examples)


@pytest.mark.parametrize("path", ["/no/such/page", "/queue/pause"])
def test_an_unknown_address_is_a_page_for_a_browser_and_json_for_a_program(visitor, path):
    page = visitor.get(path, {"accept": "text/html,*/*"})
    assert page.status == 404 and path in page.problem and page.follow("Queues").status == 200
    assert visitor.get(path).headers["content-type"] == "application/json"
