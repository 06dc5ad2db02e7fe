"""What an OpenAPI tool's call puts on the wire, and what its caller is told."""

import base64
import email
import email.policy
import json
import threading
import uuid
from contextlib import closing

import pytest

from tests.harness import Daemon, Failure, until
from tests.servers.service import JSON, Service, break_off, document, hang_up, operation, parameter

TOKEN = "s3cret-bearer-token"
QUERY_KEY = "s3cret-query-key"
LIST = ["a b", "c,d"]
OBJECT = {"R": 1, "G": True}
# The location, style and `explode` of a parameter `p`, and how it spells text, LIST and OBJECT.
STYLES = [
    ("path", "simple", False, "x", "a%20b,c%2Cd", "R,1,G,true"),
    ("path", "simple", True, "x", "a%20b,c%2Cd", "R=1,G=true"),
    ("path", "label", False, ".x", ".a%20b,c%2Cd", ".R,1,G,true"),
    ("path", "label", True, ".x", ".a%20b.c%2Cd", ".R=1.G=true"),
    ("path", "matrix", False, ";p=x", ";p=a%20b,c%2Cd", ";p=R,1,G,true"),
    ("path", "matrix", True, ";p=x", ";p=a%20b;p=c%2Cd", ";R=1;G=true"),
    ("query", "form", False, "p=x", "p=a%20b,c%2Cd", "p=R,1,G,true"),
    ("query", "form", True, "p=x", "p=a%20b&p=c%2Cd", "R=1&G=true"),
    ("query", "spaceDelimited", False, "p=x", "p=a%20b%20c%2Cd", "p=R%201%20G%20true"),
    ("query", "pipeDelimited", False, "p=x", "p=a%20b%7Cc%2Cd", "p=R%7C1%7CG%7Ctrue"),
    ("query", "deepObject", True, "p=x", "p%5B0%5D=a%20b&p%5B1%5D=c%2Cd", "p%5BR%5D=1&p%5BG%5D=true"),
    ("header", "simple", False, "x", "a b,c,d", "R,1,G,true"),
    ("header", "simple", True, "x", "a b,c,d", "R=1,G=true"),
    ("cookie", "form", False, "p=x", "p=a%20b,c%2Cd", "p=R,1,G,true"),
    ("cookie", "form", True, "p=x", "p=a%20b; p=c%2Cd", "R=1; G=true"),
]
WRITES = ("post", "put", "patch", "delete", "options")
BINARY = {"type": "string", "format": "binary"}
FORM = "application/x-www-form-urlencoded"
UPLOAD = {"properties": {"doc": BINARY, "more": {"type": "array", "items": BINARY}}}
KEY = parameter("Idempotency-Key", "header", required=True)
PATHS = {
    "/things": {method: operation(method) for method in ("get", "head", *WRITES)},
    "/things/{id}/parts#a": {"get": operation("parts", parameter("id", "path"))},
    "/pair/{a}{b}": {"get": operation("pair")},
    "/find": {
        "get": operation(
            "find",
            parameter("q", "query"),
            parameter("admin", "query"),
            parameter("raw", "query", allowReserved=True),
            {"name": "where", "in": "query", "content": {"application/json": {"schema": {}}}},
            parameter("X-Note", "header"),
            *(parameter(name, "header") for name in ("authorization", "Host", "X-Tenant")),
            parameter("key", "query"),
            parameter("sid", "cookie"),
        )
    },
    "/clash/{id}": {
        "post": operation(
            "clash", parameter("id", "query"), parameter("id", "path"), parameter("body", "query"), body={}
        )
    },
    "/form": {"post": operation("form", body={}, media=FORM, encoding={"deep": {"style": "deepObject"}})},
    "/upload": {"post": operation("upload", body=UPLOAD, media="multipart/form-data")},
    "/image": {"put": operation("image", body=BINARY, media="image/png")},
    "/charge": {
        "post": operation("charge", KEY),
        "put": operation("charge_again", KEY | {"schema": {"type": "string", "format": "uuid"}}),
    },
}
for location, style, explode, *_ in STYLES:
    name = f"{location}_{style}_{explode}"
    PATHS[f"/{name}/{{p}}" if location == "path" else f"/{name}"] = {
        "get": operation(name, parameter("p", location, style=style, explode=explode))
    }


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openapi")
    (folder / "api.json").write_text(json.dumps(document(PATHS)))
    with closing(Service()) as service:
        server = {
            "openapi": "api.json",
            "base_url": f"{service.url}/v1/?key={QUERY_KEY}",
            "headers": {"Authorization": f"Bearer {TOKEN}", "X-Tenant": "acme", "Cookie": "sid=1234567"},
            "tools": {"charge_again": {"effect": "idempotent"}},
        }
        config = {"servers": {"api": server}, "limits": {"message": "64KB"}, "drain": 0}
        with closing(Daemon(folder, config, fork=True)) as daemon:
            yield daemon.start(), service
        assert [line for line in daemon.log() if "exception" in line] == []
        assert "s3cret" not in json.dumps(daemon.log())


@pytest.fixture
def line(running):
    return running[0]


@pytest.fixture
def service(running):
    running[1].requests.clear()
    running[1].script.clear()
    return running[1]


@pytest.fixture
def sent(line, service):
    def call(tool, /, **args):
        assert line.value(f"api__{tool}", **args) == {"ok": True}
        return service.requests.pop()

    return call


def refusal(line, tool, args=None, **options):
    return line.refused("tools.call", tool=f"api__{tool}", args=args or {}, **options)


@pytest.mark.parametrize("row", STYLES, ids=lambda row: f"{row[0]} {row[1]} {row[2]}")
def test_each_style_is_spelled_as_the_specification_says(sent, row):
    location, style, explode, *spellings = row
    name = f"{location}_{style}_{explode}"
    for value, text in zip(["x", LIST, OBJECT], spellings, strict=True):
        request = sent(name, p=value)
        found, expected = {
            "path": (request.target, f"/v1/{name}/{text}?key={QUERY_KEY}"),
            "query": (request.target, f"/v1/{name}?key={QUERY_KEY}&{text}"),
            "header": (request.headers["p"], text),
            "cookie": (request.headers["Cookie"], f"sid=1234567; {text}"),
        }[location]
        assert found == expected


@pytest.mark.parametrize(
    ("args", "query"),
    [
        ({"q": "a&admin=1#é+"}, "&q=a%26admin%3D1%23%C3%A9%2B"),
        ({"q": 2.0, "admin": False}, "&q=2&admin=false"),
        ({"q": ""}, "&q="),
        ({"q": None, "admin": []}, ""),
        ({"raw": "a/b:c%2F&d#%"}, "&raw=a/b:c%2F%26d%23%25"),
        ({"where": {"a": [1]}}, "&where=%7B%22a%22%3A%5B1%5D%7D"),
    ],
)
def test_text_stays_text_in_a_query(sent, args, query):
    assert sent("find", **args).target == f"/v1/find?key={QUERY_KEY}{query}"


@pytest.mark.parametrize(
    ("value", "segment"),
    [
        ("a/b", "a%2Fb"),
        ("//h/?x#y", "%2F%2Fh%2F%3Fx%23y"),
        ("%2e%2e", "%252e%252e"),
        ("a..b", "a..b"),
        (0, "0"),
    ],
)
def test_path_argument_is_one_segment(sent, value, segment):
    assert sent("parts", id=value).target == f"/v1/things/{segment}/parts?key={QUERY_KEY}"


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        *(
            ("parts", {"id": value})
            for value in ("..", ".", "", None, [], [".."], "../x", "x/..", "..\\x", "..;")
        ),
        ("parts", {}),
        ("pair", {"a": ".", "b": "."}),
        ("path_label_False", {"p": "."}),
        ("find", {"X-Note": "a\r\nHost: other"}),
        ("find", {"X-Note": ["\0"]}),
        ("find", {"q": {"key": "mine"}}),
        ("find", {"q": {"admin": True}}),
        ("cookie_form_True", {"p": {"sid": "mine"}}),
        *(("find", {name: "mine"}) for name in ("authorization", "Host", "X-Tenant", "key", "sid")),
        ("charge", {"Idempotency-Key": "mine"}),
        ("form", {"body": "a=1"}),
        ("image", {"body": {"base64": "not base64!"}}),
        ("upload", {"body": {"doc": {"filename": "/etc/hostname"}}}),
        ("upload", {"body": {"doc": {"text": "", "content_type": "a/b\r\nX: 1"}}}),
    ],
)
def test_arguments_that_would_change_the_request_are_refused_unsent(line, service, tool, args):
    assert refusal(line, tool, args).kind == "invalid_args"
    assert service.requests == []


def test_credentials_come_from_the_config_and_no_cookie_is_kept(line, service, sent):
    service.script.append((200, {"Set-Cookie": "login=someone"}, b""))
    line.call("api__post")
    headers = sent("find").headers
    assert headers.get_all("Authorization") == [f"Bearer {TOKEN}"]
    assert (headers["X-Tenant"], headers["Cookie"]) == ("acme", "sid=1234567")


def test_parameters_that_share_a_name_each_have_an_argument(sent):
    request = sent("clash", id="p", query_id="q", query_body="b", body={"é": None})
    assert request.target == f"/v1/clash/p?key={QUERY_KEY}&id=q&body=b"
    assert (request.headers["Content-Type"], json.loads(request.body)) == ("application/json", {"é": None})


def test_form(sent):
    request = sent(
        "form", body={"To": "+1 2", "n": [1, 2], "o": {"a": 1}, "deep": {"a": {"b": 1}}, "no": None}
    )
    assert request.headers["Content-Type"] == FORM
    assert request.body == b"To=%2B1%202&n=1&n=2&o=%7B%22a%22%3A1%7D&deep%5Ba%5D%5Bb%5D=1"


def test_multipart_and_binary_bodies(sent):
    png = {"base64": base64.b64encode(b"\x89PNG\0").decode(), "filename": 'a"\r\n.png'}
    request = sent("upload", body={"n": 7, "meta": {"a": 1}, "doc": "hé", "more": [png, {"text": "t"}]})
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + request.body, policy=email.policy.HTTP).iter_parts()
    assert [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part.get_content_type(),
            part.get_payload(decode=True),
        )
        for part in parts
    ] == [
        ("n", None, "text/plain", b"7"),
        ("meta", None, "application/json", b'{"a":1}'),
        ("doc", "doc", "application/octet-stream", "hé".encode()),
        ("more", "a%22%0D%0A.png", "image/png", b"\x89PNG\0"),
        ("more", "more", "application/octet-stream", b"t"),
    ]
    request = sent("image", body=png)
    assert (request.headers["Content-Type"], request.body) == ("image/png", b"\x89PNG\0")


@pytest.mark.parametrize(
    ("media_type", "body", "value"),
    [
        ("application/json", b"[1, null]", [1, None]),
        ("application/hal+json", b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        ("application/json", b"not JSON", "not JSON"),
        ("application/json", b"", ""),
        ("text/plain", b"17", "17"),
        ("text/csv; charset=latin-1", b"\xe9", "é"),
        ("application/xml; charset=nonsense", b"<a/>", "<a/>"),
        ("text/plain; charset=idna", b"a", "a"),
        ("text/plain; charset=utf-7", b"+2AA-", "?"),
        ("image/png", b"\x89PNG", [{"type": "image", "data": "iVBORw==", "mimeType": "image/png"}]),
    ],
)
def test_value_is_the_json_or_else_the_text(line, service, media_type, body, value):
    service.script.append((200, {"Content-Type": media_type}, body))
    assert line.value("api__get") == value


def test_other_bytes_are_a_resource_that_names_no_credential(line, service):
    service.script.append((200, {"Content-Type": "application/pdf"}, b"\xff"))
    resource = {"uri": f"{service.url}/v1/things", "mimeType": "application/pdf", "blob": "/w=="}
    assert line.value("api__get") == [{"type": "resource", "resource": resource}]


def test_what_only_a_header_says_goes_beside_the_value(line, service):
    service.script += [
        (303, {"Location": "/things/7"}, b""),
        (200, JSON | {"Link": "</2>; rel=next"}, b"[1]"),
    ]
    assert "Location: /things/7" in line.call("api__post")["content"][-1]["text"]
    page = line.call("api__get")
    assert (page["value"], page["content"][-1]["text"]) == ([1], "HTTP 200\nLink: </2>; rel=next")
    assert len(service.requests) == 2


def test_oversized_response_fails_a_read_but_not_a_write_that_succeeded(line, service):
    service.script += [(200, JSON, b" " * 70_000)] * 2
    assert refusal(line, "get").kind == "too_large"
    written = line.call("api__post")
    assert (written["value"], written["warning"]["kind"]) == (None, "too_large")
    assert len(service.requests) == 2


def test_only_get_and_head_are_reads(line):
    effects = {tool["name"]: tool["effect"] for tool in line.ask("tools.list")["tools"]}
    assert [effects[f"api__{name}"] for name in ("get", "head", *WRITES)] == ["read"] * 2 + ["write"] * 5


@pytest.mark.parametrize("method", WRITES)
def test_write_with_no_verdict_is_unknown_and_is_never_sent_again(line, service, method):
    statuses = [(status, {"Location": "/v1/things"}, b"") for status in (500, 503, 408, 302)]
    for ending in (hang_up, break_off, *statuses):
        line.call("api__get")  # A library sends again when a socket that it has reused fails.
        service.requests.clear()
        service.script.append(ending)
        key = uuid.uuid4().hex
        assert [refusal(line, method, key=key).kind for _ in range(2)] == ["outcome_unknown"] * 2
        assert [request.method for request in service.requests] == [method.upper()]


def test_read_is_tried_again(line, service):
    service.script += [hang_up, (503, {}, b"")]
    assert line.value("api__get") == {"ok": True}
    assert len(service.requests) == 3


@pytest.mark.parametrize(
    ("status", "kind"),
    [(404, "tool_error"), (422, "tool_error"), (401, "unavailable"), (500, "outcome_unknown")],
)
def test_failure_has_the_words_of_the_service_without_the_credentials(line, service, status, kind):
    service.script.append((status, JSON, json.dumps({"why": f"not {TOKEN} or {QUERY_KEY}"}).encode()))
    failure = refusal(line, "post")
    assert failure.kind == kind
    assert f"HTTP {status}" in failure.message and "not *** or ***" in failure.message
    assert "s3cret" not in json.dumps(failure.data)
    if kind == "tool_error":
        assert failure.data["value"] == {"status": status, "body": {"why": "not *** or ***"}}


def test_redirect_is_followed_only_within_the_origin(line, service):
    service.script.append((307, {"Location": "/v2/things"}, b""))
    line.call("api__put")
    assert (service.requests[1].method, service.requests[1].target) == ("PUT", "/v2/things")
    with closing(Service()) as other:
        for tool, status in (("get", 302), ("get", 307), ("post", 308)):
            service.script.append((status, {"Location": f"{other.url}/x"}, b""))
            failure = refusal(line, tool)
            assert failure.kind == "tool_error" and f"{other.url}/x" in failure.message
        assert other.requests == []


def test_key_goes_in_the_idempotency_header_and_stays_the_same_across_attempts(line, service):
    service.script.append((429, {}, b""))
    line.call("api__charge", key="order-1")
    line.call("api__charge", key="order-1")
    line.call("api__charge")
    service.script.append(hang_up)
    line.call("api__charge_again")
    line.call("api__post")
    first, retried, other, lost, repeated, none = [
        each.headers["Idempotency-Key"] for each in service.requests
    ]
    assert first == retried != other
    assert lost == repeated == str(uuid.UUID(lost))
    assert none is None


def test_late_reply_settles_the_key(line, service):
    release = threading.Event()
    service.script.append(lambda exchange: release.wait(60) and exchange.respond(201, JSON, b"7"))
    timeout = 0.2
    while (failure := refusal(line, "post", key="late", timeout=timeout)).kind == "timeout":
        timeout *= 2  # Recording it took all its time, so it was not sent.
    assert failure.kind == "outcome_unknown"
    release.set()

    def settled():
        try:
            return line.call("api__post", key="late")["value"]
        except Failure:
            return None

    assert until(settled, "the late reply") == 7
    assert len(service.requests) == 1
