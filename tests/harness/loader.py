"""Lookups with dlsym, as a scenario's ranks make them."""

import _ctypes
import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_void_p

from harness import nccl

DEFAULT, NEXT = c_void_p(0), c_void_p(-1)


def helper(name):
    return ctypes.CDLL(f"{os.path.dirname(os.environ['SCENARIO_EXTENSION'])}/libtest_{name}.so")


def handle(path, mode=os.RTLD_LOCAL):
    return c_void_p(ctypes.CDLL(path, mode)._handle)


def close(library):
    _ctypes.dlclose(library._handle)


def ask(scope, name, asker="asker"):
    """What dlsym and then dlerror return to that helper library."""
    function, error = helper(asker).ask, c_char_p()
    function.restype = c_void_p
    return function(scope, name.encode(), byref(error)), error.value and error.value.decode()


def place(address):
    """The library and offset of an address, which are the same in every run."""
    info = (c_void_p * 4)()
    if not address or not ctypes.CDLL(None).dladdr(c_void_p(address), info):
        return None
    return os.path.basename(ctypes.string_at(info[0]).decode()), address - info[1]


def page(function):
    return ctypes.cast(function, c_void_p).value // os.sysconf("SC_PAGESIZE")


def use(scope, asker="asker"):
    """From now on, harness.nccl calls the functions that dlsym finds there."""
    nccl.function = lambda name, result=c_int: ctypes.CFUNCTYPE(result)(ask(scope, name, asker)[0])
