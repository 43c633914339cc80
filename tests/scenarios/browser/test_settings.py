"""No setting erases tasks without its unit, its count and a second press."""

import pytest
from playwright.sync_api import expect

from tests.cli.test_bulk import kill_all
from tests.scenarios.browser.controls import button
from tests.support.waiting import eventually

DEAD_RETENTION, IDLE_EXPIRY = "Dead retention", "Delete the queue if unconsumed for"


def settings(api, queue):
    return api.call("GetQueue", name=queue).queue


@pytest.fixture
def form(api, queue, page):
    """Of a queue with 155 dead tasks and 445 pending ones."""
    kill_all(api, queue, 155, "no")
    api.fill(queue, 445)
    page.goto(f"/queue?name={queue}")
    return page


@pytest.mark.parametrize(
    ("label", "typed", "advice"),
    [
        (DEAD_RETENTION, "0", "write 0s to erase at once, or off"),
        (DEAD_RETENTION, "30", "write 30d"),
        (IDLE_EXPIRY, "7", "write 7d"),
        (IDLE_EXPIRY, "1s", "must be 5 s or more, or off"),
        ("Failure ratio", "-1", "must be above 0, up to 1"),
        ("Min backoff", "2h", "must not exceed"),
    ],
)
def test_a_mistake_is_refused_beside_its_field(api, queue, page, label, typed, advice):
    before = api.configure(queue, max_attempts=3)
    page.goto(f"/queue?name={queue}")
    field = page.get_by_label(label).first
    field.fill(typed)
    field.press("Enter")
    expect(page.locator("#mistake")).to_contain_text(advice)
    expect(field).to_be_focused()
    assert settings(api, queue) == before


def test_a_retention_says_how_many_it_erases_and_asks(api, queue, form):
    form.get_by_label(DEAD_RETENTION).fill("0s")
    form.get_by_label("Max attempts").fill("9")
    button(form, "Save settings").dblclick()
    question = form.locator(".draft .note")
    expect(question).to_contain_text(f"erases 155 dead tasks of {queue} at once")
    expect(question).to_be_in_viewport()
    form.keyboard.press("Enter")

    # The question outlasts a refresh of the page.
    api.enqueue(queue)
    expect(form.locator("#counts")).to_contain_text("446")
    assert (api.stats(queue).dead, settings(api, queue).max_attempts) == (155, 25)
    button(form, "Save settings anyway").click()
    expect(form.get_by_role("status")).to_have_text("The settings were saved.")
    expect(question).to_have_count(0)
    eventually(lambda: not api.stats(queue).dead)
    assert settings(api, queue).max_attempts == 9


def test_an_idle_expiry_asks_and_off_takes_it_back(api, queue, form):
    api.configure(queue, dead_retention={"seconds": 86_400})
    expect(form.get_by_label(DEAD_RETENTION)).to_have_value("1d")
    form.get_by_label(IDLE_EXPIRY).fill("7s")
    button(form, "Save settings").click()
    expect(form.locator(".draft .note")).to_contain_text(f"deletes {queue} with its 600 tasks")
    for label in (IDLE_EXPIRY, DEAD_RETENTION):
        form.get_by_label(label).fill("off")
    button(form, "Save settings anyway").click()
    expect(form.get_by_role("status")).to_have_text("The settings were saved.")
    saved = settings(api, queue)
    assert not (saved.idle_expiry.seconds or saved.HasField("dead_retention"))


def test_the_question_fits_a_phone(api, queue, cluster, open_page, screenshots):
    api.fill(queue, 2)
    for name, width, scheme in [("phone", 375, "dark"), ("desktop", 1280, "light")]:
        viewport = {"width": width, "height": 700}
        page = open_page(cluster.http, viewport=viewport, color_scheme=scheme)
        page.goto(f"/queue?name={queue}")
        page.get_by_label(IDLE_EXPIRY).fill("7d")
        page.keyboard.press("Enter")
        for part in (page.locator(".draft .note"), button(page, "Save settings anyway")):
            expect(part).to_be_in_viewport(ratio=1)
        page.screenshot(path=screenshots / f"erasure-{name}.png")


def test_the_queue_for_notices_is_set_and_switched_off(api, queue, page):
    api.enqueue(queue)
    for typed, stored in [("alerts", "alerts"), ("off", "")]:
        page.goto(f"/queue?name={queue}")
        page.get_by_label("Queue for notices").fill(typed)
        button(page, "Save settings").click()
        expect(page.get_by_role("status")).to_have_text("The settings were saved.")
        assert settings(api, queue).on_dead == stored
