"""What the form of a text gives away: that it asks, that it tells when, that it names a date.

The words are English. In another language a cue is simply not found.
"""

from __future__ import annotations

import re
from datetime import date

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|recently|since|(?:19|20)\d\d|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:last|next|this|past) (?:night|morning|week|weekend|month|year|spring|summer|fall|autumn|winter)"
    rf"|(?:day|week|month|year)s|{'|'.join(month for month in _MONTHS if month != 'may')})\b"
)
_WHEN = re.compile(r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:date|day|week|month|year|time)\b")
_READ = 2000


def asks(text: str) -> bool:
    return text.rstrip().endswith(("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}"))


def asks_when(query: str) -> bool:
    return bool(_WHEN.search(query.lower()))


def tells_time(text: str) -> bool:
    return bool(_TIME.search(text[:_READ].lower()))


def in_words(day: date) -> str:
    return f"{day.day} {_MONTHS[day.month - 1]} {day.year}"
