"""Messages for tests, in OpenAI's format."""

import json


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(*calls):
    """Each call is (id, tool, arguments)."""
    texts = [(id_, name, args if isinstance(args, str) else json.dumps(args)) for id_, name, args in calls]
    made = [{"id": i, "type": "function", "function": {"name": name, "arguments": a}} for i, name, a in texts]
    return {"role": "assistant", "content": None, "tool_calls": made}


def answer(call_id, value):
    return {
        "role": "tool",
        "tool_call_id": call_id,
        "content": value if isinstance(value, str) else json.dumps(value),
    }


def turn(n, rows=20):
    """One request, looked up and answered."""
    found = {
        "order": f"ORD-{n:05}",
        "lines": [{"sku": f"SKU-{n}-{k}", "note": "packed and checked"} for k in range(rows)],
    }
    return [
        user(f"Where is order number {n}?"),
        asks(("c", "shop__echo", {"value": n})),
        answer("c", found),
        says(f"Order {n} left the warehouse this morning, and the carrier expects it to arrive on Friday."),
    ]


def turns(start, stop, rows=20):
    return [message for n in range(start, stop) for message in turn(n, rows)]
