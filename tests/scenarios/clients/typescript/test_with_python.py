"""The two SDKs agree."""

import json
from datetime import timedelta

import shardq
from shardq.protocol.durations import parse_duration
from tests.scenarios.clients.conftest import finished
from tests.support.waiting import eventually

TRACING = """
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { trace } from "@opentelemetry/api";
new NodeTracerProvider().register();
const traceId = () => trace.getActiveSpan().spanContext().traceId;
"""


def test_a_python_workflow_has_a_typescript_step_that_calls_python(node, client, start, queue):
    worker = shardq.Worker(client)

    @worker.task(f"{queue}.tax")
    def tax(net: int) -> int:
        return net // 5

    @worker.task(f"{queue}.log")
    def log() -> None:
        pass

    @worker.workflow(queue)
    async def order(flow: shardq.Flow, net: int) -> str:
        await flow.signal("approved")
        priced = await flow.run(f"{queue}.price", {"net": net})
        return f"{priced['gross']} €"

    start(worker)
    node.start("""
        import { z } from "zod";
        const price = task(`${queue}.price`, { input: z.object({ net: z.number() }) });
        const log = task(`${queue}.log`, { output: z.null() });
        await new Worker(client).handle(price, async ({ net }) => {
          await client.call(log, {});
          return { gross: net + await client.call(`${queue}.tax`, { net }) };
        }).run();""")
    assert client.call(f"{queue}.price", {"net": 10}, timeout=60) == {"gross": 12}
    assert node.run("""
        const order = await client.enqueue(queue, { net: 100 });
        await order.signal(null, { name: "approved" });
        say(await order.result());""") == ["120 €"]


def test_a_trace_continues_in_both_directions(node, client, api, queue):
    """Python's own tests show that it reads and writes this header."""
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"}
    client.enqueue(queue, key="k", headers=headers)
    node.start(f"""{TRACING}
        await new Worker(client).handle(queue, async () => {{
          await client.enqueue(`${{queue}}.next`, 1, {{ key: "k" }});
          return traceId();
        }}).run();""")
    assert json.loads(finished(api, queue, "k").result) == trace_id
    onward = client.get(f"{queue}.next", "k").headers["traceparent"]
    assert onward.split("-")[1] == trace_id and onward != headers["traceparent"]


def test_durations_are_read_as_on_the_command_line(node):
    texts = ["90", "1.5", "1m30s", "3 days", "2H", "PT1.5H", "P1DT2M", "500ms", "1w", "250us"]
    texts += ["", "3M", "P1M", "1y", "-1s", "1h30", "s", "1e3", "PT"]

    def in_python(text):
        try:
            return parse_duration(text) // timedelta(microseconds=1)
        except ValueError:
            return None

    said = node.run(f"""
        const micros = ({{ seconds, nanos }}) => Number(seconds) * 1e6 + nanos / 1000;
        for (const delay of {json.dumps(texts)}) {{
          try {{
            const {{ message }} = await (await client.enqueue(queue, 1, {{ delay }})).get();
            say(micros(message.dueTime) - micros(message.createTime));
          }} catch (error) {{
            say(error.name === "InvalidArgument" ? null : error.stack);
          }}
        }}""")
    assert dict(zip(texts, said, strict=True)) == {text: in_python(text) for text in texts}


def test_python_reads_its_output_and_the_console_groups_its_errors(node, client, api, queue):
    client.enqueue(queue, key="k", max_attempts=1)
    node.start("""
        await new Worker(client).handle(queue, async (_, task) => {
          await task.emit({ text: "Zoë" });
          throw new RangeError("no such order");
        }).run();""")
    assert [item.value for item in client.stream_output(queue, "k")] == [{"text": "Zoë"}]
    [group] = eventually(lambda: api.call("SummarizeErrors", filter={"queue": queue}).groups)
    assert group.error == "RangeError: no such order"
