"""What the parts of a recording share."""

from google.protobuf.json_format import MessageToDict

from tests.support.stubs import seconds

# Nothing that is recorded may expire or come due while this test is still run.
DECADES = seconds(50 * 365 * 86_400)


def as_json(**messages):
    return {kind: list(map(MessageToDict, some)) for kind, some in messages.items()}


def tasks_in(api, queues):
    tasks = [task for each in queues for task in api.list_tasks(queue=each, include_payloads=True)]
    return sorted(tasks, key=lambda task: (task.queue, task.group, task.key))


def settings_of(api, queues):
    return [api.call("GetQueue", name=queue).queue for queue in queues]
