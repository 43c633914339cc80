"""The client that a project shares."""

from shardq._client.outbox import drivers
from shardq._public import Client
from shardq._transport.endpoint import Endpoint, find_endpoint
from shardq.django._settings import CLIENT_SETTINGS, Propagated, setting


def _find_endpoint() -> Endpoint:
    """While a test has the kit, the settings must not lead to a real cluster."""
    in_test = drivers.written_in_test is not None
    return find_endpoint(*(None if in_test else setting(name) for name in CLIENT_SETTINGS))


client = Client()
client.caller.find_endpoint = _find_endpoint
client.caller.propagated = Propagated()
