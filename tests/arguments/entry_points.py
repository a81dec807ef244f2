"""Every public call and its parameters, found by inspection, with arguments that it accepts."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path

import numpy as np

import gpubuf as gb

SHAPE = (2, 3)
_NOT_ENTRY_POINTS = {
    *("__new__", "__init__"),  # called through the class
    *("__class_getitem__", "__buffer__", "__release_buffer__"),  # Python's own code
    *("__contains__", "__delitem__", "__lt__", "__le__", "__gt__", "__ge__"),  # accept nothing
    *("__eq__", "__ne__"),  # look only at the type
}


def _placement_keywords():
    stub = ast.parse(Path(gb.__file__).with_name("_core.pyi").read_text())
    placement = next(node for node in stub.body if getattr(node, "name", "") == "_Placement")
    return [entry.target.id for entry in placement.body]


class Scene:
    """An instance of each class, and a good argument for each name of a required parameter."""

    def __init__(self):
        buffer, stream = gb.full(SHAPE, 7, "f4", kind="managed"), gb.Stream()
        self._buffers = [buffer, gb.full(SHAPE, 7, "f4")]
        self._vector = gb.Vector(4, "f4")
        self._vector.extend([7, 7])
        self._memory = np.ones(SHAPE, "f4")
        self._instances = {
            gb.Buffer: buffer,
            gb.Event: stream.record(),
            gb.Field: gb.Field(SHAPE, "f4"),
            gb.Future: gb.copy_async(np.empty(1), 0),
            gb.Mirror: gb.Mirror(SHAPE, "f4"),
            gb.Stream: stream,
            gb.Vector: self._vector,
        }
        handle_parts = gb.empty(1, shareable=True).share().__reduce__()[1]
        self._handle = gb.SharedHandle(*handle_parts)  # which takes over from the pickle
        gb.save("good.npy", self._memory)
        self._arguments = {
            **dict.fromkeys(["array", "buf", "obj", "src", "x"], self._memory),
            **dict.fromkeys(["shape", "block"], SHAPE),
            **dict.fromkeys(["capacity", "count", "key", "protocol", "value"], 1),
            **dict.fromkeys(["device", "memo", "stream", "axes"]),
            **dict.fromkeys(["event_or_future", "later"], stream.record()),
            **dict(zip(["name", "view", "checksum"], handle_parts, strict=True)),
            "advice": "read_mostly",
            "arrays": [self._memory],
            "callback": id,
            "direction": (0, 1),
            "dst": self._buffers[1],
            "dtype": "f4",
            "items": [1],
            "other": gb.Field(SHAPE, "f4"),
            "pairs": [(self._buffers[1], self._memory)],
            "path": "good.npy",
            "ptr": self._memory.ctypes.data,
        }
        self.reset()

    def argument(self, entry, name):
        return self._instances[entry.owner] if name == "self" else self._arguments[name]

    def is_unchanged(self):
        return self._contents() == self._contents_at_reset

    def _contents(self):
        """All that a refused call has to leave as it was."""
        arrays = [*self._buffers, self._vector.data]
        return [array.to_numpy().tobytes() for array in arrays], gb.configure()

    def reset(self):
        for buffer in self._buffers:
            buffer.fill(7)
        self._vector.count = 2
        gb.set_device(None)
        gb.configure(**dict.fromkeys(gb.configure()))
        self._contents_at_reset = self._contents()


@dataclass(frozen=True)
class EntryPoint:
    name: str
    function: Callable
    owner: type | None = None

    @property
    def parameters(self):
        """By name, with each placement keyword as one."""
        found = dict(inspect.signature(self.function).parameters)
        if found.pop("placement", None):
            for name in _placement_keywords():
                found[name] = Parameter(name, Parameter.KEYWORD_ONLY, default=None)
        return found

    def bind(self, scene):
        """A function that makes the call with good arguments, but for those that it is given."""
        parameters = self.parameters
        good = {
            name: scene.argument(self, name)
            for name, parameter in parameters.items()
            if parameter.default is Parameter.empty
        }
        in_order = [name for name in good if parameters[name].kind != Parameter.KEYWORD_ONLY]

        def call(**replaced):
            arguments = good | replaced
            positional = [arguments.pop(name) for name in in_order]
            return self.function(*positional, **arguments)

        return call


def _members(cls):
    for name, member in vars(cls).items():
        function = member.fset if isinstance(member, property) else member
        is_public = name.endswith("__") or not name.startswith("_")
        if callable(function) and is_public and name not in _NOT_ENTRY_POINTS:
            yield EntryPoint(f"{cls.__name__}.{name}", function, cls)


def _all_calls():
    for name in gb.__all__:
        public = getattr(gb, name)
        if not isinstance(public, type):
            yield EntryPoint(name, public)
        elif not issubclass(public, Exception | tuple):
            if {"__new__", "__init__"} & vars(public).keys():
                yield EntryPoint(name, public)
            yield from _members(public)


def entry_points():
    """Those that take any argument."""
    return [entry for entry in _all_calls() if entry.parameters.keys() - {"self"}]
