"""An ordinary data task: page through the orders, join them to their buyers, sum, and write a report."""

from typing import TypedDict

from warmline_tools import Server

PAGE = 50
REGIONS = ("north", "south", "east", "west")
PEOPLE = [{"id": n, "name": f"Customer {n}", "region": REGIONS[n * n % 7 % 4]} for n in range(60)]
ORDERS = [{"id": n, "buyer": n * 7 % 60, "cents": 100 + n * n % 9973} for n in range(520)]
NORTH = sum(order["cents"] for order in ORDERS if PEOPLE[order["buyer"]]["region"] == "north")
CODE = """\
orders, page = [], 1
while page:
    got = await sales__orders(page=page)
    orders += got["items"]
    page = got["next"]
people = await asyncio.gather(*[sales__person(id=n) for n in {o["buyer"] for o in orders}])
north = {p["id"] for p in people if p["region"] == "north"}
total = sum(o["cents"] for o in orders if o["buyer"] in north)
await sales__report(text=f"total: {total}")
total
"""

server = Server("sales")


class Page(TypedDict):
    items: list[dict[str, int]]
    next: int | None


@server.tool(effect="read")
def orders(page: int) -> Page:
    """One page of the orders, each with `id`, `buyer` and `cents`. Pages count from 1."""
    is_last = page * PAGE >= len(ORDERS)
    return {"items": ORDERS[(page - 1) * PAGE : page * PAGE], "next": None if is_last else page + 1}


@server.tool(effect="read")
def person(id: int) -> dict:
    """A buyer's `id`, `name` and `region`."""
    return PEOPLE[id]


@server.tool(effect="write")
def report(text: str) -> str:
    """Add a line to the report."""
    with open("report.txt", "a") as file:
        file.write(f"{text}\n")
    return "added"
