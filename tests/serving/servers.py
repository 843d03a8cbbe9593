"""Runs `tfrl serve` in a process of its own on loopback, and calls it."""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families

WITHOUT_TENSORFLOW = (
    "import runpy, sys; sys.modules.update(tensorflow=None, keras=None, pyarrow=None);"
    "runpy.run_module('tfrl', run_name='__main__')"
)


class Server:
    def __init__(self, process, token=None):
        self.process = process
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        line = process.stdout.readline()
        port, self.model = re.fullmatch(
            r"Serving .* http://127\.0\.0\.1:(\d+)(.*)\n", line
        ).groups()
        self.port = int(port)

    def call(self, route="", body=None, *, model=None, headers=None):
        status, content = self.send(route, body, model=model, headers=headers)
        return status, json.loads(content)

    def send(self, route="", body=None, *, model=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with contextlib.closing(connection):
            content = json.dumps(body) if isinstance(body, dict) else body
            method, path = "GET" if body is None else "POST", (model or self.model) + route
            connection.request(method, path, content, self.headers if headers is None else headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def metrics(self):
        """Each sample's value, by its name and the values of its labels."""
        families = text_string_to_metric_families(self.send(model="/metrics")[1].decode())
        return {(x.name, *x.labels.values()): x.value for own in families for x in own.samples}

    def predict(self, *instances, **fields):
        status, reply = self.call(":predict", {"instances": instances, **fields})
        assert status == 200, reply
        return reply["predictions"]


@contextlib.contextmanager
def serving(*arguments, token=None):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, "serve", *arguments, "--port=0"]
    variables = os.environ | ({"TFRL_SERVE_TOKEN": token} if token else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            yield Server(process, token)
        finally:
            process.kill()
