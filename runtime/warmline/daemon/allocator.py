"""Keeps glibc's allocator from holding on to freed memory. With another C library this does nothing."""

from __future__ import annotations

import ctypes

_M_ARENA_MAX = -8

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def use_one_arena() -> None:
    """Call before any thread starts. Each would get an arena, whose free space no other thread can use.

    Threads mostly allocate under the interpreter's lock, so sharing one costs little.
    """
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_pages() -> None:
    """By itself, glibc gives back only the free space at the end of its heap."""
    if _IS_GLIBC:
        _libc.malloc_trim(0)
