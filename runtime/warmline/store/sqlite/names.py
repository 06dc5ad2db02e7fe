"""What the indexes hold in place of names and keys, since an index keeps traces of its deleted rows."""

from __future__ import annotations

import json
from hashlib import blake2b

from warmline.store.base import Partition
from warmline.store.tags import Tag

WHERE_PARTITION = "kind = ? AND namespace_digest = ? AND name_digest = ?"
"""Its parameters are those of `of_partition`."""

# Both are a part of the format. No caller's text is in these keys.
_PLAIN_KEYS = ("", "head")
_PLAIN_GROUPS = ("assembly/", "question/", "question-by/")


def encode(text: str) -> bytes:
    """Names are kept as bytes, because SQLite's text is unreliable with NUL and lone surrogates."""
    return text.encode(errors="surrogatepass")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogatepass")


def digest(text: str) -> bytes:
    return blake2b(encode(text), digest_size=16).digest()


def of_partition(partition: Partition) -> tuple[bytes, bytes, bytes]:
    return encode(partition.kind), digest(partition.namespace), digest(partition.name)


def of_tag(kind: str, namespace: str, tag: Tag) -> bytes:
    return digest(json.dumps([kind, namespace, *tag]))


def has_plain_keys(partition: Partition, prefix: str) -> bool:
    """Whether keys that start so can be too many to sort for each scan, and so are indexed as they are."""
    return not partition.name or prefix.startswith(_PLAIN_GROUPS)


def is_plain(partition: Partition, key: str) -> bool:
    return key in _PLAIN_KEYS or has_plain_keys(partition, key)


def of_key(partition: Partition, key: str) -> bytes:
    """The record's `lookup`."""
    if is_plain(partition, key):
        return encode(key)
    return key_group(key) + digest(key)


def key_group(key: str) -> bytes:
    """Up to the first slash, if there is one. It stays plain, so that a scan sorts only its own group."""
    return encode(key[: key.find("/") + 1])
