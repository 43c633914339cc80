"""What `shardq tasks --json` copies into `shardq enqueue --file`, as the console shows it."""

from playwright.sync_api import expect

from tests.cli.test_copying import copy
from tests.router.console.scenes import spawn
from tests.sdk.conftest import cli, client, gate, start, worker

__all__ = ["cli", "client", "gate", "start", "worker"]


def test_a_pending_task_is_copied_and_a_workflow_under_way_is_not(
    api, queue, page, cli, worker, start
):
    api.enqueue(queue, "order")
    spawn(api, queue, [{"name": "1:now", "value": b"7"}], until_events=1)
    api.signal(queue, "order", name="wake")
    options = {"tenant": "acme", "priority": 3, "headers": {"region": "eu"}}
    api.enqueue(queue, "invoice", payload=b'{"sum": 1.10}', delay={"seconds": 3600}, **options)
    keys = page.locator("tbody a.name")
    page.goto(f"/tasks?queue={queue}&state=pending")
    expect(keys).to_have_count(2)
    page.goto(f"/task?queue={queue}&key=invoice")
    due = page.locator("dt:text-is('Due') + dd").inner_text().partition(" UTC")[0]

    assert "workflow under way" in copy(cli, queue, "--state", "pending", status=1).stderr
    page.goto(f"/tasks?queue={queue}.copy")
    expect(keys).to_have_text(["invoice"])
    keys.click()
    expect(page.locator("#payload pre")).to_have_text('{"sum": 1.10}')
    for fact in "Tenantacme", "Priority3", f"Due{due} UTC", "regioneu":
        expect(page.locator("#body")).to_contain_text(fact)

    worker.handler(f"{queue}.copy")(lambda task: None)
    start(worker)
    page.get_by_role("button", name="Run now").click()
    expect(page.locator("#head .badge")).to_have_text("done")
