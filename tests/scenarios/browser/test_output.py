from playwright.sync_api import expect

from tests.router.console.scenes import HTML
from tests.scenarios.browser.controls import button
from tests.scenarios.browser.shop import emit
from tests.support.stubs import seconds


def test_the_end_of_the_output_is_in_sight_as_it_arrives(api, queue, page):
    api.enqueue(queue, "k")
    page.goto(f"/task?queue={queue}&key=k")
    first = api.pull_one(queue, lease=seconds(3600))
    emit(api, first, range(300))
    expect(page.locator("#item-300")).to_be_in_viewport()
    expect(page.locator("#output")).to_contain_text("The latest 200 items")

    api.settle(first, "fail", retry_delay=seconds(0))
    second = api.pull_one(queue, lease=seconds(3600))
    emit(api, second, [HTML])
    expect(page.locator("#item-301")).to_contain_text("Attempt 2")
    expect(page.locator("#item-301")).to_be_in_viewport()
    expect(page.locator("main img")).to_have_count(0)

    for offset in range(1, 4):
        emit(api, second, ["x" * 300_000], offset)
    expect(page.locator("#item-304")).to_contain_text("of 300,002 bytes")


def test_a_queue_leads_to_its_notices_and_takes_a_payload_of_its_own_limit(api, queue, page):
    api.configure(queue, on_dead=f"{queue}.notices", max_payload=2 << 20)
    page.goto(f"/queue?name={queue}")
    expect(page.locator("#on-dead").get_by_role("link")).to_have_text(f"{queue}.notices")
    expect(page.get_by_label("Max payload")).to_have_value("2 MiB")
    page.get_by_role("link", name="Enqueue…").click()
    page.get_by_label("Payload").evaluate("(field) => field.value = '€'.repeat(2 ** 21 / 3)")
    button(page, "Enqueue").click()
    expect(page.get_by_role("status")).to_have_text("The task was enqueued.")
    assert api.pull_one(queue).payload == ("€" * (2**21 // 3)).encode()
