"""Messages as bytes, in JSON or msgpack. Decoding yields plain JSON values or says what is wrong."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import msgpack
import msgspec

from warmline.base import pieces, values
from warmline.base.errors import InvalidRequest, TooLarge, WarmlineError
from warmline.base.values import LARGE, Json, Object
from warmline.rpc.error_flag import SAYS_UNKNOWN, read_flag
from warmline.rpc.framing import EDGE, Oversized

_BIG_INTEGER = 1
_CONTAINER_TAGS = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])
_CHECKED_TAGS = b"\xc4\xc5\xc6\xca\xcb"
"""Those of binary data and floats. The unpacker can refuse all else that is not JSON."""
_PLAIN_BYTES = bytes(range(256)).translate(None, _CONTAINER_TAGS + _CHECKED_TAGS)
_pack_checked = msgspec.msgpack.Encoder().encode
_TOO_DEEP = "A value is nested too deeply. Flatten it, or raise limits.depth."
_SURROGATE = "A string holds a lone surrogate, which is not valid Unicode. Mend the text or send base64."


@dataclass(frozen=True, slots=True)
class Envelope:
    """What the two ends of an unreadable message still tell, so that only its own call fails."""

    id: int | str | None = None
    is_request: bool = False
    failed: bool | None = None
    """Whether it is an error, or a result with `isError`. None if there is no telling."""
    data: bytes = b""
    """The whole message, if it is at hand."""


class Codec(Protocol):
    binary: bool

    def encode(self, message: Object) -> bytes:
        """Raises `InvalidRequest` or `TooLarge` for what cannot be sent."""

    def decode(self, data: bytes, depth: int) -> Json:
        """Raises `InvalidRequest` or `TooLarge` unless the result is JSON at most `depth` deep."""

    def salvage(self, message: bytes | Oversized) -> Envelope:
        """Read the envelope of a message that cannot be decoded."""


class _Json:
    """Encoding trusts its caller to pass checked values: the encoder would turn NaN into null."""

    binary = False

    _ID = rb'"id"\s*:\s*(-?\d{1,19}|"[^"\\]{0,200}")'
    _FLAT = rb'"(?:jsonrpc|method)"\s*:\s*"[^"]*"'
    _ID_FIRST = re.compile(rb"\s*\{\s*(?:%s\s*,\s*)*%s" % (_FLAT, _ID))
    _ID_LAST = re.compile(rb"%s\s*(?:,\s*%s\s*)*\}\s*\Z" % (_ID, _FLAT))
    _BODY = re.compile(rb'"(method|params|result|error)"\s*:(?!\s*null)')

    def encode(self, message: Object) -> bytes:
        try:
            return values.encode(message)
        except (TypeError, ValueError, RecursionError) as error:
            raise _refusal(error) from error

    def decode(self, data: bytes, depth: int) -> Json:
        size = len(data)
        try:
            message = pieces.decode(data) if size > LARGE else values.decode(data)
        except RecursionError as error:
            raise TooLarge(_TOO_DEEP) from error
        except ValueError as error:
            raise self._diagnose(data, error) from error
        # A level takes two brackets. Counting is the quick way to rule it out, but it too would keep the GIL.
        if size > 2 * depth and (size > LARGE or data.count(b"{") + data.count(b"[") > depth):
            values.check(message, depth)
        return message

    def salvage(self, message: bytes | Oversized) -> Envelope:
        ends = message if isinstance(message, Oversized) else Oversized(message[:EDGE], message[-EDGE:])
        found = self._ID_FIRST.match(ends.head) or self._ID_LAST.search(ends.tail)
        body = self._BODY.search(ends.head)
        if not found or not body:
            return Envelope()
        identifier = found[1][1:-1].decode(errors="replace") if found[1][:1] == b'"' else int(found[1])
        if body[1] in (b"method", b"params"):
            return Envelope(identifier, is_request=True)
        if body[1] == b"error":
            return Envelope(identifier, failed=None if SAYS_UNKNOWN in ends.head + ends.tail else True)
        failed = message.error_flag if isinstance(message, Oversized) else read_flag(message)
        return Envelope(identifier, failed=failed)

    def _diagnose(self, data: bytes, error: ValueError) -> WarmlineError:
        """The standard parser accepts more, so what it reads shows which value is at fault."""
        if len(data) < LARGE:
            try:
                lenient = json.loads(data)
                values.check(lenient, 500)
                values.encode(lenient)
            except WarmlineError as cause:
                return cause
            except UnicodeEncodeError:
                return InvalidRequest(_SURROGATE)
            except (ValueError, RecursionError):
                pass
        return InvalidRequest(f"The message is not valid JSON ({error}). Send one JSON object in UTF-8.")


class _ClientMsgpack:
    """What a client sends is its user's, and may be anything. What it gets, the daemon has checked."""

    binary = True

    def encode(self, message: Object) -> bytes:
        try:
            data: bytes = msgpack.Packer(default=_pack_big_integer).pack(message)
        except (TypeError, ValueError, RecursionError) as error:
            raise _refusal(error) from error
        return data

    def decode(self, data: bytes, depth: int) -> Json:
        try:
            return _unpack_checked(data)
        except (ValueError, RecursionError):
            return _unpack(data)  # It needs no room on the stack, and knows how to refuse.

    def salvage(self, message: bytes | Oversized) -> Envelope:
        head = message.head if isinstance(message, Oversized) else message
        fields: Object = {}
        reader = msgpack.Unpacker(max_buffer_size=len(head) + 1, unicode_errors="replace")
        reader.feed(head)
        with suppress(TypeError, ValueError, OverflowError, msgpack.OutOfData):
            for _ in range(reader.read_map_header()):
                key = reader.unpack()
                fields[key] = None  # Its presence counts even if the value is cut off.
                if key in ("id", "error"):
                    fields[key] = reader.unpack()
                elif key == "result":
                    fields[key] = _has_error_flag(reader)
                else:
                    reader.skip()
        identifier = fields.get("id")
        if type(identifier) not in (int, str):
            return Envelope()
        is_request = "method" in fields or "params" in fields
        failed = True if fields.get("error") else fields.get("result")
        if failed and SAYS_UNKNOWN in head:
            failed = None
        return Envelope(identifier, is_request, failed)


class _Msgpack(_ClientMsgpack):
    """As with JSON, what comes in is checked, and what goes out is trusted."""

    def encode(self, message: Object) -> bytes:
        try:
            return _pack_checked(message)
        except (TypeError, ValueError, RecursionError, OverflowError):
            return super().encode(message)  # It knows big integers, and how to refuse.

    def decode(self, data: bytes, depth: int) -> Json:
        if len(data) <= LARGE:
            tags = data.translate(None, _PLAIN_BYTES)
            if len(tags) <= depth and not tags.strip(_CONTAINER_TAGS):
                try:
                    return msgpack.unpackb(data, ext_hook=_unpack_big_integer, max_ext_len=0)
                except ValueError:
                    pass
        values.check(message := _unpack(data), depth)
        return message


def encode_in_pieces(codec: Codec, message: Object) -> bytes:
    """As `codec.encode`, for a thread: it keeps the interpreter only briefly."""
    if codec.binary:
        return pieces.encode(message, pieces.Notation(codec.encode, _msgpack_ends))
    return pieces.encode(message, replace(pieces.JSON, encode=codec.encode))


def _msgpack_ends(is_object: bool, count: int) -> tuple[bytes, bytes]:
    packer = msgpack.Packer()
    if is_object:
        return packer.pack_map_header(count), b""
    return packer.pack_array_header(count), b""


def _unpack(data: bytes) -> Json:
    """Slower than msgspec, but it sets no memory aside for a length that the data only claims."""
    try:
        return msgpack.unpackb(data, ext_hook=_unpack_big_integer, strict_map_key=False)
    except msgpack.StackError as error:
        raise TooLarge(_TOO_DEEP) from error
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"The frame is not valid msgpack of a JSON value ({error!r:.120}).") from error


def _has_error_flag(reader: msgpack.Unpacker) -> bool:
    """Read past a result, decoding only its own `isError`."""
    try:
        members = reader.read_map_header()
    except ValueError:
        reader.skip()
        return False
    failed = False
    for _ in range(members):
        if reader.unpack() == "isError":
            failed = bool(reader.unpack())
        else:
            reader.skip()
    return failed


def _refusal(error: Exception) -> WarmlineError:
    if isinstance(error, UnicodeError):
        return InvalidRequest(_SURROGATE)
    if isinstance(error, RecursionError) or "recursion" in str(error):
        return TooLarge(_TOO_DEEP)
    return InvalidRequest(f"A value cannot be sent as JSON: {error}.")


def _pack_big_integer(value: object) -> object:
    if isinstance(value, int):
        return msgpack.ExtType(_BIG_INTEGER, b"%d" % value)
    raise TypeError(f"convert the {type(value).__name__} to a string, number, list or dict first")


def _unpack_big_integer(code: int, body: bytes | memoryview) -> int:
    data = bytes(body)
    if code != _BIG_INTEGER:
        raise ValueError(f"unknown ext type {code}")
    if not data.removeprefix(b"-").isdigit():
        raise ValueError("ext type 1 must hold decimal digits")
    return int(data)


_unpack_checked = msgspec.msgpack.Decoder(ext_hook=_unpack_big_integer).decode

JSON: Codec = _Json()
MSGPACK: Codec = _Msgpack()
CLIENT_MSGPACK: Codec = _ClientMsgpack()
