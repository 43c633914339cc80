"""A search lists the exact name first, and a mistyped name is said to be one."""

import pytest
from playwright.sync_api import expect

from tests.scenarios.browser.controls import button

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize("filters", ["", "&queue=orders", "&queue=orders&state=dead"])
@pytest.mark.parametrize("key", ["order-7", "order-8"], ids=["alone", "in a group"])
def test_an_exact_key_is_first_among_350_000_tasks(crowded, open_page, key, filters):
    page = open_page(crowded.http)
    page.goto(f"/tasks?key={key}{filters}")
    assert page.locator("tbody a.name").all_text_contents()[:1] == [key]
    remarks = ["It has exactly this key, but is not dead"] * ("dead" in filters)
    expect(page.locator(".remark")).to_contain_text(remarks)


def test_an_exact_chain_is_first_on_every_tab(api, queue, page):
    steps = [{"queue": queue}]
    api.chain("Start", f"{queue}-7", resource=queue, steps=steps)
    api.settle(api.pull_one(queue))
    for number in range(70, 90):
        api.chain("Start", f"{queue}-7{number}", steps=steps)
    page.goto(f"/chains?id={queue}-7")
    for tab in "All", "Running", "Failed", "Done":
        with page.expect_navigation():
            page.get_by_role("link", name=tab, exact=True).click()
        names = page.locator("tbody a.name").all_text_contents()
        assert names[:1] == [f"{queue}-7"] and f"{queue}-7" not in names[1:], tab


def test_a_mistyped_queue_is_not_an_empty_one(api, queue, page):
    api.configure(queue, max_attempts=3)
    for path, none in ("/dead", "No dead tasks."), ("/tasks", "No tasks match."):
        page.goto(f"{path}?queue={queue}")
        expect(page.locator(".empty")).to_have_text(none)
        page.goto(f"{path}?queue={queue}x")
        expect(page.get_by_role("alert")).to_contain_text(f"there is no queue {queue}x")
        expect(page.get_by_label("Queue", exact=True)).to_have_value(f"{queue}x")


def test_a_mistyped_tenant_has_no_row_and_cannot_be_paused(api, queue, page):
    api.enqueue(queue, tenant="acme")
    api.settle(api.pull_one(queue))
    page.goto(f"/tenants?queue={queue}&name=acme")
    expect(page.locator("tbody a.name")).to_have_text(["acme"])

    page.goto(f"/tenants?queue={queue}&name=acne")
    expect(page.locator("#list")).to_contain_text("There is no tenant “acne”")
    page.get_by_role("link", name="give it limits in advance").click()
    expect(page.locator("#unknown")).to_contain_text("There is no such tenant")
    expect(button(page, "Pause")).to_have_count(0)
    page.get_by_label("Weight").fill("3")
    button(page, "Save limits").click()
    expect(button(page, "Pause")).to_be_visible()
