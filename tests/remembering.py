"""Short ways to use a daemon's memory."""

LEXICAL = {"memory": {"embeddings": "off"}}
SWEEPING = LEXICAL | {"retention": {"runs": "1s"}}


def store(line, *items):
    return line.ask("memory.store", items=[{"text": i} if isinstance(i, str) else i for i in items])["ids"]


def recall(line, query, **options):
    return [item["text"] for item in line.ask("memory.recall", query=query, **options)["items"]]


def employer(text, **fields):
    return {"text": text, "entity": "ann", "key": "employer", **fields}


def say(line, session, *texts, role="user"):
    line.ask("sessions.append", session=session, messages=[{"role": role, "content": t} for t in texts])


def traces(daemon, word):
    """The files of the daemon that hold the word."""
    files = [path for path in daemon.state_dir.rglob("*") if path.is_file()]
    return [path.name for path in files if word.encode() in path.read_bytes()]
