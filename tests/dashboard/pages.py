"""Getting about the dashboard in a test."""

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
BIG = 2**53 + 1
"""The first integer that JavaScript's numbers get wrong."""


def address(line, where="/?"):
    """An address that signs in once, at `where`, which ends with `?` or `&`."""
    return "{url}/#{where}code={code}".format(where=where, **line.ask("dashboard.open"))


def go(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).press("Enter")


def fits_a_phone(page):
    """Whether the page, at 390 px, needs no scrolling sideways."""
    page.set_viewport_size({"width": 390, "height": 800})
    return page.evaluate("document.documentElement.scrollWidth") <= 390
