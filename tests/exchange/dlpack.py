"""DLPack 1.3, declared from its specification: a producer and a consumer that are not gpubuf."""

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    PYFUNCTYPE,
    Structure,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)

import ml_dtypes
import numpy as np
from foreign_arrays import make_wait

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
DEVICE_TYPES = {
    "host": CPU,
    "device": CUDA,
    "pinned": CUDA_HOST,
    "mapped": CUDA_HOST,
    "managed": CUDA_MANAGED,
}
READ_ONLY, IS_COPIED = 1, 2
LEGACY, VERSIONED = b"dltensor", b"dltensor_versioned"
# A capsule keeps only the address of its name, so these bytes have to stay alive.
_USED = {name: b"used_" + name for name in (LEGACY, VERSIONED)}
_EXCHANGE_API = b"dlpack_exchange_api"

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_TYPES_BY_CODE = {
    0: ("i1", "i2", "i4", "i8"),
    1: ("u1", "u2", "u4", "u8"),
    2: ("f2", "f4", "f8"),
    4: (ml_dtypes.bfloat16,),
    5: ("c8", "c16"),
    6: ("?",),
} | {code: (getattr(ml_dtypes, f"float8_{name}"),) for code, name in enumerate(_FLOAT8, 7)}
TYPE_CODES = {np.dtype(each): code for code, types in _TYPES_BY_CODE.items() for each in types}

Deleter = CFUNCTYPE(None, c_void_p)
Export = PYFUNCTYPE(c_int, py_object, POINTER(c_void_p))
CurrentStream = PYFUNCTYPE(c_int, c_int, c_int32, POINTER(c_void_p))
_TENSOR = (
    *[("data", c_void_p), ("device_type", c_int), ("device_id", c_int32), ("ndim", c_int32)],
    *[("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
    *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", c_uint64)],
)
_OWNERSHIP = (("context", c_void_p), ("deleter", Deleter))
_VERSION = (("major", c_uint32), ("minor", c_uint32))


class _LegacyTensor(Structure):
    _fields_ = (*_TENSOR, *_OWNERSHIP)


class _VersionedTensor(Structure):
    _fields_ = (*_VERSION, *_OWNERSHIP, ("flags", c_uint64), *_TENSOR)


class _ExchangeTable(Structure):
    _fields_ = (
        *_VERSION,
        *[("older_table", c_void_p), ("allocate", c_void_p), ("export", Export)],
        *[("to_object", c_void_p), ("borrow", c_void_p), ("current_stream", CurrentStream)],
    )


_STRUCTS = {LEGACY: _LegacyTensor, VERSIONED: _VersionedTensor}


def _capsule_function(name, *signature):
    return PYFUNCTYPE(*signature)((f"PyCapsule_{name}", ctypes.pythonapi))


new_capsule = _capsule_function("New", py_object, c_void_p, c_char_p, c_void_p)
name_of = _capsule_function("GetName", c_char_p, py_object)
_rename = _capsule_function("SetName", c_int, py_object, c_char_p)
_pointer_of = _capsule_function("GetPointer", c_void_p, py_object, c_char_p)


def consume(capsule):
    """Takes a capsule's tensor over, after which the caller has to `delete` it."""
    name = name_of(capsule)
    tensor = _STRUCTS[name].from_address(_pointer_of(capsule, name))
    _rename(capsule, _USED[name])
    return tensor


def delete(tensor):
    tensor.deleter(ctypes.addressof(tensor))


def int64s(*values):
    return (c_int64 * len(values))(*values)


# Every tensor ever produced, by address. None is freed, so a second deletion is counted too.
_PRODUCED = {}


@Deleter
def _count_deletion(address):
    _PRODUCED[address].deletions += 1


class Producer:
    """Exports a ForeignArray, with any of the tensor's `fields` replaced, and keeps a record."""

    current_stream = None  # where the producer's library has work pending, if anywhere

    def __init__(self, array, **fields):
        self.array, self.fields = array, fields
        self.streams = []  # the argument of each call of __dlpack__
        self._tensors, self._capsules = [], []

    @property
    def lent(self):
        """How many tensors were taken over and not deleted. Negative after a deletion too many."""
        untaken = sum(name_of(capsule) in _STRUCTS for capsule in self._capsules)
        return sum(1 - tensor.deletions for tensor in self._tensors) - untaken

    def __dlpack_device__(self):
        device_type = self.fields.get("device_type", DEVICE_TYPES[self.array.kind])
        return device_type, self.fields.get("device_id", self.array.device)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this producer cannot copy")
        return self.export(VERSIONED if max_version and max_version[0] >= 1 else LEGACY, stream)

    def export(self, name, stream):
        self.streams.append(stream)
        if self.current_stream and stream != -1:
            make_wait(stream or 1, self.current_stream)
        self._capsules.append(new_capsule(self.new_tensor(name), name, None))
        return self._capsules[-1]

    def new_tensor(self, name):
        model = self.array.model
        device_type, device_id = self.__dlpack_device__()
        fields = {
            **{"major": 1, "minor": 3, "deleter": _count_deletion},
            **{"data": self.array.ptr, "device_type": device_type, "device_id": device_id},
            **{"code": TYPE_CODES[model.dtype], "bits": 8 * model.itemsize, "lanes": 1},
            "ndim": model.ndim,
            "shape": int64s(*model.shape),
            "strides": int64s(*(stride // model.itemsize for stride in model.strides)),
        }
        tensor = _STRUCTS[name](**fields | self.fields, deletions=0)
        self._tensors.append(tensor)
        _PRODUCED[ctypes.addressof(tensor)] = tensor
        return ctypes.addressof(tensor)


class LegacyProducer(Producer):
    """From before DLPack 1.0, so it knows no keyword but `stream`."""

    def __dlpack__(self, stream=None):
        return self.export(LEGACY, stream)


@Export
def _export_without_handshake(producer, out):
    out[0] = producer.new_tensor(VERSIONED)
    return 0


@CurrentStream
def _current_stream(device_type, device_id, out):
    out[0] = Producer.current_stream
    return 0


def new_table(major, **fields):
    working = {"export": _export_without_handshake, "current_stream": _current_stream}
    return _ExchangeTable(major, 3, **working | fields)


def capsule_of_table(table):
    """The caller keeps the table alive."""
    return new_capsule(ctypes.addressof(table), _EXCHANGE_API, None)


_TABLES = {major: new_table(major) for major in (1, 2)}


class TableProducer(Producer):
    """Offers the C exchange API too, whose exports leave `streams` empty."""

    __dlpack_c_exchange_api__ = capsule_of_table(_TABLES[1])


class FutureTableProducer(Producer):
    """Offers only a table of a major version that does not exist yet."""

    __dlpack_c_exchange_api__ = capsule_of_table(_TABLES[2])
