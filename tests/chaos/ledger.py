"""What the bank says happened, which is the truth that Warmline's word is held against."""

import json
from collections import Counter, defaultdict
from itertools import accumulate

UNDOS = ("refund", "release")


class Ledger:
    """`life` counts the daemons that came before this one. Entries are read only between two lives."""

    def __init__(self, folder):
        self.path = folder / "ledger.jsonl"
        self.path.touch()
        self.life = 0
        self._read = 0
        self._position = 0
        self._entries = defaultdict(list)

    def unread_bytes(self):
        return self.path.stat().st_size - self._read

    def ends_with_an_arrival(self):
        return self.path.read_bytes().endswith(b'"arrived"}\n')

    def end_life(self, killed_at):
        """Read what the last server wrote, and give the calls that were unanswered that many bytes in."""
        with self.path.open("rb") as file:
            file.seek(self._read)
            lines, self._read = file.readlines(), file.tell()
        unanswered = Counter()
        for entry, offset in zip(map(json.loads, lines), accumulate(map(len, lines)), strict=True):
            self._position += 1
            entry |= {"life": self.life, "position": self._position}
            self._entries[entry["name"], entry["stage"], entry["tool"] in UNDOS].append(entry)
            if offset <= killed_at and entry["stage"] != "effect":
                unanswered[entry["tool"], entry["name"]] += 1 if entry["stage"] == "arrived" else -1
        self.life += 1
        return list(+unanswered)

    def arrivals(self, name, *, undo=False):
        return self._entries[name, "arrived", undo]

    def effects(self, name, *, undo=False):
        """A call that repeats the key of an idempotent one has no effect of its own."""
        first = {}
        for entry in self._entries[name, "effect", undo]:
            first.setdefault(entry["receipt"], entry)
        return list(first.values())
