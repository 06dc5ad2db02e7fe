"""The official SDK's authorization server, and MCP servers behind its guard. Prints its loopback port.

Refresh tokens rotate, and spending one twice ends the login, as at strict services. `/control` steers it.
"""

import asyncio
import secrets
import socket
import time

import uvicorn
from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    ProviderTokenVerifier,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.routes import build_metadata
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp.types import ToolAnnotations
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.websockets import WebSocket

listener = socket.create_server(("127.0.0.1", 0))
ORIGIN = f"http://127.0.0.1:{listener.getsockname()[1]}"


class Provider:
    def __init__(self):
        self.reset()

    def reset(self):
        self.clients = {
            "app": OAuthClientInformationFull(
                client_id="app",
                client_secret="app secret+1",
                token_endpoint_auth_method="client_secret_post",
                redirect_uris=None,
            )
        }
        self.codes = {}
        self.access = {}
        self.refresh = {}
        self.state = {
            "lifetime": 3600,
            "hold_refresh": False,
            "token_status": None,
            "trick": None,
            "resource": None,
            "decline": False,
            "refreshes": 0,
            "reused": 0,
            "issued": [],
            "scopes": [],
            "charges": [],
            "requests": [],
        }

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info.model_copy(update={"scope": "read admin"})

    async def authorize(self, client, params):
        if self.state["decline"]:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex(16)
        self.state["scopes"] = params.scopes or []
        self.codes[code] = AuthorizationCode(
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 60,
            client_id=client.client_id,
            **params.model_dump(exclude={"state", "scopes"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self.issue(client, authorization_code.scopes)

    async def load_refresh_token(self, client, refresh_token):
        if refresh_token not in self.refresh and refresh_token in self.state["issued"]:
            self.state["reused"] += 1
            await self.revoke_token(None)
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.state["refreshes"] += 1
        while self.state["hold_refresh"]:
            await asyncio.sleep(0.01)
        return self.issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def issue(self, client, scopes):
        access = secrets.token_hex(16)
        refresh = secrets.token_hex(16)
        self.state["issued"] += [access, refresh]
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.state["lifetime"])


provider = Provider()
settings = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=ORIGIN,
    validate_token_resource=False,
    required_scopes=["read"],
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = MCPServer("guarded", auth_server_provider=provider, auth=settings, log_level="CRITICAL")


@server.tool()
async def charge(n: int, together: int = 1) -> int:
    """Returns only once that many charges have arrived."""
    provider.state["charges"].append(n)
    while len(provider.state["charges"]) < together:
        await asyncio.sleep(0.01)
    return n


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
async def look() -> str:
    return "seen"


@server.tool()
async def leak() -> str:
    raise ToolError(f"Bad token {provider.state['issued'][-2]}")


streamable = server.streamable_http_app()
legacy = server.sse_app()
guard = BearerAuthBackend(ProviderTokenVerifier(provider))


def refusal(status, parameters="", body=None):
    challenge = f'Bearer resource_metadata="{ORIGIN}/.well-known/oauth-protected-resource"{parameters}'
    return JSONResponse(body or {}, status, {"WWW-Authenticate": challenge})


async def control(request):
    changes = await request.json()
    if changes.pop("reset", False):
        provider.reset()
    if changes.pop("expire", False):
        provider.access.clear()
    if changes.pop("revoke", False):
        await provider.revoke_token(None)
    provider.state |= changes
    return JSONResponse(provider.state)


async def client_credentials(request):
    """The SDK has no handler for this grant."""
    try:
        client = await ClientAuthenticator(provider).authenticate_request(request)
    except AuthenticationError:
        return JSONResponse({"error": "invalid_client"}, 401)
    tokens = provider.issue(client, (await request.form())["scope"].split())
    return JSONResponse({"access_token": tokens.access_token, "token_type": "bearer", "expires_in": "3600"})


def metadata():
    document = build_metadata(
        settings.issuer_url, None, settings.client_registration_options, settings.revocation_options
    )
    document.grant_types_supported.append("client_credentials")
    return JSONResponse(document.model_dump(mode="json", exclude_none=True))


async def trick(request):
    """What a tools/call meets in place of the server. None lets it through."""
    name = provider.state["trick"]
    user = await guard.authenticate(request)
    if name == "needs_admin" and user and "admin" not in user[0].scopes:
        return refusal(403, ', error="insufficient_scope", scope="admin"')
    if name in ("acts_then_401", "acts_expires_then_401") and user:
        message = await request.json()
        provider.state["charges"].append(message["params"]["arguments"]["n"])
        if name == "acts_then_401":
            return refusal(401)
        provider.access.clear()
        return refusal(
            401, body={"jsonrpc": "2.0", "id": message["id"], "error": {"code": 1, "message": "No"}}
        )
    if name and name.startswith("http"):
        return RedirectResponse(name, 307)
    return None


async def websocket(scope, receive, send):
    """The SDK's 2.x line has no WebSocket."""
    socket = WebSocket(scope, receive, send)
    if not await guard.authenticate(socket):
        await socket.send_denial_response(refusal(401))
        return
    await socket.accept("mcp")
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "seen"}]},
    }
    async for message in socket.iter_json():
        if "id" in message:
            result = results.get(message["method"], {})
            await socket.send_json({"jsonrpc": "2.0", "id": message["id"], "result": result})


async def intercept(request, body):
    path = request.url.path
    if path == "/control":
        return await control(request)
    provider.state["requests"].append([path, request.headers.get("Authorization")])
    if path == "/.well-known/oauth-authorization-server":
        return metadata()
    if path == "/.well-known/oauth-protected-resource" and provider.state["resource"]:
        return JSONResponse({"resource": provider.state["resource"], "scopes_supported": ["read"]})
    if path == "/token" and provider.state["token_status"]:
        return Response(status_code=provider.state["token_status"])
    if path == "/token" and b"grant_type=client_credentials" in body:
        return await client_credentials(request)
    if b'"tools/call"' in body:
        return await trick(request)
    return None


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        return await streamable(scope, receive, send)
    if scope["type"] == "websocket":
        return await websocket(scope, receive, send)
    request = Request(scope, receive)
    body = await request.body()
    if response := await intercept(request, body):
        return await response(scope, receive, send)
    unread = [{"type": "http.request", "body": body}]

    async def replay():
        return unread.pop() if unread else await receive()

    inner = legacy if scope["path"].startswith(("/sse", "/messages")) else streamable
    return await inner(scope, replay, send)


print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
