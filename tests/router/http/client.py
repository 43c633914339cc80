"""A plain HTTP client that sends exactly what a test says."""

import http.client
import json
from dataclasses import dataclass
from email.message import Message


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def refused(self, status, *words):
        assert self.status == status, self.body
        for word in words:
            assert word in self.json["message"]
        return True


class Http:
    def __init__(self, address, token=None, tls=None):
        self.address = address
        self.headers = {"authorization": f"Bearer {token}"} if token else {}
        self.tls = tls

    def start(self, method, path, body=None, **headers):
        """Send a request, and leave its answer for `finish`. In names, _ stands for -."""
        if self.tls:
            connection = http.client.HTTPSConnection(self.address, timeout=60, context=self.tls)
        else:
            connection = http.client.HTTPConnection(self.address, timeout=60)
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        try:
            connection.request(method, path, body, {**self.headers, **named})
        except OSError:
            connection.close()
            raise
        return connection

    def get(self, path, **headers):
        return finish(self.start("GET", path, **headers))

    def post(self, path, body=b"", **headers):
        return finish(self.start("POST", path, body, **headers))

    def rpc(self, rpc, /, **fields):
        return self.post(f"/v1/{rpc}", json.dumps(fields))


def finish(connection):
    try:
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()
