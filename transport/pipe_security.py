"""Who may use a named pipe, and whose it is. Windows only.

Pipes share one namespace for all users, with no folder to keep others out. So a listener admits only its
own user, and a dialer trusts only a pipe that its own user owns.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_ulong, c_void_p
from typing import TYPE_CHECKING, Any

assert sys.platform == "win32" or not TYPE_CHECKING

_TOKEN_QUERY = 8
_TOKEN_USER = 1
_TOKEN_USER_SIZE = 16 + 68  # the structure, and the longest SID behind it
_KERNEL_OBJECT = 6
_OWNER = 1
_SDDL_REVISION = 1


class _Attributes(ctypes.Structure):
    _fields_ = (("length", c_ulong), ("descriptor", c_void_p), ("inherit", c_int))


@contextmanager
def owner_only() -> Iterator[int]:
    """The address of SECURITY_ATTRIBUTES by which this user owns an object, and nobody else has any access."""
    # The owner is spelled out: by default, an elevated process makes it the Administrators group.
    text = f"O:{this_user()}D:P(A;;GA;;;{this_user()})"
    convert = _library("advapi32").ConvertStringSecurityDescriptorToSecurityDescriptorW
    with _allocated() as descriptor:
        _call(convert, text, _SDDL_REVISION, byref(descriptor), None)
        attributes = _Attributes(ctypes.sizeof(_Attributes), descriptor, False)
        yield ctypes.addressof(attributes)


@functools.cache
def this_user() -> str:
    """The SID of the user that this process runs as."""
    token, found = c_void_p(), ctypes.create_string_buffer(_TOKEN_USER_SIZE)
    _call(_library("advapi32").OpenProcessToken, c_void_p(-1), _TOKEN_QUERY, byref(token))  # -1: this process
    try:
        _call(_library("advapi32").GetTokenInformation, token, _TOKEN_USER, found, len(found), byref(c_ulong()))
    finally:
        _library("kernel32").CloseHandle(token)
    return _as_text(c_void_p.from_buffer(found))


def owner(handle: int) -> str:
    """The SID of the owner of the object behind `handle`."""
    sid, ask = c_void_p(), _library("advapi32").GetSecurityInfo
    with _allocated() as descriptor:  # `sid` points into it
        if code := ask(c_void_p(handle), _KERNEL_OBJECT, _OWNER, byref(sid), None, None, None, byref(descriptor)):
            raise ctypes.WinError(code)
        return _as_text(sid)


def _as_text(sid: c_void_p) -> str:
    with _allocated() as text:
        _call(_library("advapi32").ConvertSidToStringSidW, sid, byref(text))
        return ctypes.wstring_at(text.value or 0)


@contextmanager
def _allocated() -> Iterator[c_void_p]:
    """A pointer for the system to set, to memory that we must free."""
    pointer = c_void_p()
    try:
        yield pointer
    finally:
        _library("kernel32").LocalFree(pointer)


def _call(function: Callable[..., int], *arguments: object) -> None:
    if not function(*arguments):
        raise ctypes.WinError(ctypes.get_last_error())


@functools.cache
def _library(name: str) -> Any:
    return ctypes.WinDLL(name, use_last_error=True)
