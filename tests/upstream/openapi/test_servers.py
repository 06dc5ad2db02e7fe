"""An `openapi:` server is loaded, checked, reloaded and used as any other."""

import json
import os
import socket
from contextlib import closing

import psutil
import pytest
from click.testing import CliRunner

from tests.harness import until
from tests.servers.service import Service, document, operation
from warmline.base.errors import InvalidRequest
from warmline.cli.configure import check
from warmline.config.load import parse_server

YAML = """\
openapi: 3.1.0
servers: [{url: "URL/{version}", variables: {version: {default: v1}}}]
paths:
  /orders:
    get: {operationId: orders, summary: List the invoices, responses: {200: {description: OK}}}
    post: {operationId: order, requestBody: {content: {application/json: {}}}}
    delete: {operationId: wipe}
    put: {operationId: remote, requestBody: {$ref: "URL/body.json"}}
"""


@pytest.fixture
def service():
    with closing(Service()) as service:
        yield service


@pytest.fixture
def add(shared_daemon):
    """Adds the server `api` to the shared daemon, and gives its status."""
    with closing(shared_daemon.connect()) as admin:
        yield lambda **server: admin.ask("servers.add", name="api", server=server)
        admin.ask("servers.remove", name="api")


def test_memo_rules_runs_search_log_status_and_reload(serve, service, tmp_path):
    (path := tmp_path / "api.yaml").write_text(YAML.replace("URL", service.url))
    line = serve(api={"openapi": "api.yaml", "tools": {"orders": {"ttl": "1h"}, "wipe": {"deny": True}}})
    assert [line.call("api__orders")["cached"] for _ in range(2)] == [False, True]
    steps = {"a": {"tool": "api__order", "args": {"body": 1}}}
    assert line.run({"steps": steps})["status"] == "succeeded"
    assert not line.call("api__orders")["cached"]
    assert line.refused("tools.call", tool="api__wipe").kind == "denied"
    assert [each[:2] for each in service.requests] == [
        (method, "/v1/orders") for method in ("GET", "POST", "GET")
    ]
    assert "api__orders" in json.dumps(line.value("warmline__search_tools", query="invoices"))
    assert [call["status"] for call in line.ask("calls.list", tool="api__order")["calls"]] == ["succeeded"]
    status = line.ask("status")["servers"]["api"]
    assert (status["state"], status["tools"]) == ("ready", 3)
    assert ["PUT /orders is left out" in warning for warning in status["warnings"]] == [True]

    assert line.ask("reload")["changed"] == []
    path.write_text(path.read_text().replace("operationId: order,", "operationId: buy,"))
    assert line.ask("reload")["changed"] == ["api"]
    assert line.value("api__buy") == {"ok": True}


def test_document_behind_a_login_is_fetched_again_on_reload(serve, service):
    service.script.append((401, {}, b""))
    service.will_give(document({"/a": {"get": operation("a")}}, servers=[{"url": "v2"}]))
    line = serve(api={"openapi": f"{service.url}/docs/openapi.json", "headers": {"X-Key": "a-secret"}})
    line.call("api__a")
    assert [(each.target, each.headers["X-Key"]) for each in service.requests] == [
        ("/docs/openapi.json", None),
        ("/docs/openapi.json", "a-secret"),
        ("/docs/v2/a", "a-secret"),
    ]
    service.will_give(document({"/b": {"get": operation("b")}}))
    line.ask("reload")
    line.call("api__b")
    assert service.requests[-1].target == "/b"


def test_host_of_the_document_gets_no_credentials_and_a_refused_write_keeps_its_key(
    add, shared_line, service
):
    service.will_give(document({"/a": {"post": operation("a")}}))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        base_url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert add(openapi=service.url, base_url=base_url, headers={"X-Key": "a-secret"})["state"] == "ready"
        failures = [shared_line.refused("tools.call", tool="api__a", key="k") for _ in range(2)]
    assert [failure.kind for failure in failures] == ["unavailable"] * 2
    assert [each.headers["X-Key"] for each in service.requests] == [None]


def test_swagger_2_is_explained(add, tmp_path):
    (path := tmp_path / "old.json").write_text('{"swagger": "2.0"}')
    status = add(openapi=str(path))
    assert status["state"] == "down" and "Swagger 2" in status["error"]


def test_document_is_read_by_a_process_that_ends_with_its_server(shared_daemon, shared_line, tmp_path):
    os.mkfifo(endless := tmp_path / "api.yaml")
    daemon = psutil.Process(shared_daemon.process.pid)
    before = daemon.children()
    with closing(shared_daemon.connect()) as admin:
        admin.send("servers.add", name="api", server={"openapi": str(endless)})
        with endless.open("w"):
            [reader] = set(daemon.children()) - set(before)
            assert admin.ask("status")["servers"]["api"]["state"] == "starting"
            admin.ask("servers.remove", name="api")
            until(lambda: not reader.is_running(), "the reader to end")


def test_check_reads_the_document(tmp_path):
    (config := tmp_path / "warmline.yaml").write_text("servers: {api: {openapi: api.yaml}}")

    def run():
        return CliRunner().invoke(check, ["--config", str(config)])

    assert "api.yaml does not exist" in run().output
    (tmp_path / "api.yaml").write_text(YAML.replace("URL", "http://127.0.0.1:1"))
    assert "PUT /orders is left out" in run().output
    (tmp_path / "api.yaml").write_text("swagger: '2.0'")
    assert "servers.api.openapi (warmline.yaml:1)" in str(run().exception)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"openapi": "a.yaml", "url": "http://a.test"}, "only one"),
        ({"url": "http://a.test", "base_url": "http://a.test"}, "goes with openapi"),
        ({"openapi": "ftp://a.test/a"}, "not a valid URL"),
        ({"openapi": "a.yaml", "base_url": "a.test/v1"}, "not a valid URL"),
        ({"openapi": " "}, "names no document"),
    ],
)
def test_bad_entry_is_explained(server, words, tmp_path):
    with pytest.raises(InvalidRequest, match=words):
        parse_server("api", server, tmp_path)
