"""What the form of a text gives away: that it asks, that it tells when, that it names a date.

The words are English. In another language a cue is simply not found.
"""

from __future__ import annotations

import re
from calendar import monthrange
from datetime import UTC, date, datetime

DAY = 86400.0

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|recently|since|(?:19|20)\d\d|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:last|next|this|past) (?:night|morning|week|weekend|month|year|spring|summer|fall|autumn|winter)"
    rf"|(?:day|week|month|year)s|{'|'.join(month for month in _MONTHS if month != 'may')})\b"
)
_WHEN = re.compile(r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:date|day|week|month|year|time)\b")
_MONTH = rf"(?P<month>{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4})"
_DATES = [
    re.compile(rf"\b{pattern}\b")
    for pattern in (
        rf"{_DAY} (?:of )?{_MONTH},? ?{_YEAR}",
        rf"{_MONTH} {_DAY}(?:, ?| ){_YEAR}",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"{_YEAR}-(?P<month>\d\d)(?:-(?P<day>\d\d))?",
    )
]
# Greek writes its question mark as a semicolon, and Japanese may end a question with "ka" and a full stop.
_QUESTION = re.compile(
    r"(?:[?\uff1f\u061f\u037e\u1367]|[\u0386-\u03ce];|\u304b\u3002)[*_)\"\u00bb\u201d\u300d]*\Z"
)
_READ = 2000


def asks(text: str) -> bool:
    return _QUESTION.search(text.rstrip()[-8:]) is not None


def asks_when(query: str) -> bool:
    return bool(_WHEN.search(query.lower()))


def names_month(query: str) -> bool:
    return bool(re.search(rf"\b{_MONTH}\b", query.lower()) or period(query))


def tells_time(text: str) -> bool:
    return bool(_TIME.search(text[:_READ].lower()))


def month_and_year(day: date) -> str:
    return f"{_MONTHS[day.month - 1]} {day.year}"


def period(query: str) -> tuple[float, float] | None:
    """The start and end, in UTC, of the first day or month that the query names with its year."""
    found = next(filter(None, (pattern.search(query.lower()) for pattern in _DATES)), None)
    if found is None:
        return None
    month = found["month"]
    day = found.groupdict().get("day")
    try:
        start = datetime(int(found["year"]), _month_number(month), int(day or 1), tzinfo=UTC)
    except ValueError:
        return None
    days = 1 if day else monthrange(start.year, start.month)[1]
    return start.timestamp(), start.timestamp() + DAY * days


def _month_number(month: str) -> int:
    if month.isdigit():
        return int(month)
    return [name[:3] for name in _MONTHS].index(month[:3]) + 1
