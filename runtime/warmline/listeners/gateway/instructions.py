"""What the gateway tells a client's model about using its tools. No I/O.

A server that starts late has its instructions in later handshakes only.
"""

from __future__ import annotations

from warmline.base.caller import Caller
from warmline.dispatch.registry import is_offered
from warmline.dispatch.upstream_server import UpstreamServer

_SEARCH_FIRST = (
    "Many more tools are available than are listed. Find them with warmline__search_tools, and use them "
    "with warmline__call, or several at once with warmline__run_code or warmline__run_plan."
)


def instructions_of(sources: list[UpstreamServer], caller: Caller, *, alone: bool, search: bool) -> str:
    """Those of each server that the caller may use some of. One that is served `alone` has no heading."""
    parts = [_SEARCH_FIRST] if search else []
    for source in sources:
        if not (source.instructions and _may_use(source, caller)):
            continue
        if not alone:
            parts.append(f"# The server {source.name}, whose tools and prompts are named {source.name}__NAME")
        parts.append(source.instructions)
    return "\n\n".join(parts)


def _may_use(source: UpstreamServer, caller: Caller) -> bool:
    if source.tools:
        return any(is_offered(tool, caller) for tool in source.tools.values())
    return caller.may_use_server(source.name)
