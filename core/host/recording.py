"""Looks up globals, closure cells and attributes for the front end, and records each as a read."""

import builtins
import enum
import types
from typing import Any, NamedTuple

import numpy as np

from .enums import has_own_special_methods
from .libraries import Origin, describe_original, is_dim3, is_frozen, is_known_by_name, origin_of
from .reads import MISSING, Expectation, PythonFunction, Read, ReadLog, Step, class_attribute
from .untraced_code import CodeWatcher

_INERT = (int, float, complex, str, bytes, type, types.NoneType, np.generic, np.dtype)
"""The types of enum values that bring none of the user's code with them."""


class Lookup(NamedTuple):
    """The object that a lookup found. The caller still has to say what a launch expects of it."""

    found: Any
    read: Read | None
    """None if no launch needs to look again, as for `math.pi`."""
    path: str


class Recorder(ReadLog):
    """The reads of one capture.

    A `read_*` method returns None if the name does not exist.
    """

    def __init__(self) -> None:
        super().__init__()
        self._enums: dict[type, CodeWatcher | None] = {}

    def finish(self) -> None:
        """Adds the reads for the methods of enums that ran during the capture."""
        for watcher in filter(None, self._enums.values()):
            watcher.record(self)

    def meet_enum(self, cls: type[enum.Enum]) -> None:
        """Starts to watch the special methods of an enum and of its values, if the user wrote any.

        The front end runs those methods without tracing them.
        """
        if cls in self._enums or is_known_by_name(cls):
            return
        self._enums[cls] = None

        def is_inert(value: Any) -> bool:
            if isinstance(value, enum.Enum):
                self.meet_enum(type(value))
                return True
            if value.__class__ is tuple:
                return all([is_inert(part) for part in value])  # noqa: C419 (meets every enum)
            return isinstance(value, _INERT)

        values = tuple(member.value for member in cls.__members__.values())
        own_metaclass = [] if is_known_by_name(type(cls)) else [type(cls)]
        if not is_inert(values) or own_metaclass or has_own_special_methods(cls):
            self._enums[cls] = CodeWatcher([cls, *own_metaclass])

    def locate(self, cls: type) -> Read | None:
        """Returns a read of the class to take further steps from, or None if it never changes."""
        if is_frozen(cls.__module__):
            return None
        return self.read(None, Step.OBJECT, cls, cls.__name__, cls)

    def class_attribute(self, cls: type, name: str) -> tuple[Any, Read | None]:
        """Returns an attribute as the class body defines it, or `MISSING`, and the read of it.

        Unless it is missing, the caller says what a launch expects of it.
        """
        found = class_attribute(cls, name)
        path = f"{cls.__name__}.{name}"
        read = self.follow(self.locate(cls), Step.CLASS_ATTRIBUTE, name, path, found)
        if found is MISSING:
            self.expect(read, Expectation.IDENTITY, MISSING)
        return found, read

    def read_member_attribute(self, member: enum.Enum, name: str) -> Lookup | None:
        """Looks up `name` on an enum member itself, and not on its class."""
        cls, read = type(member), None
        path = f"{cls.__name__}.{member._name_}"
        if cls.__members__.get(member._name_) is member:  # a combination of flags is not there
            read = self.follow(self.locate(cls), Step.ITEM, member._name_, path, member)
        read = self.follow(read, Step.ATTRIBUTE, "__dict__", path, vars(member))
        found, path = vars(member).get(name, MISSING), f"{path}.{name}"
        return self._if_present(found, self.follow(read, Step.ENTRY, name, path, found), path)

    def read_instance_attribute(self, instance: Any, parent: Read, name: str) -> Lookup | None:
        """Looks up `name` in the slots or the `__dict__` of the instance that `parent` found."""
        path, own = f"{parent.path}.{name}", getattr(instance, "__dict__", None)
        if isinstance(class_attribute(instance.__class__, name), types.MemberDescriptorType):
            found = getattr(instance, name, MISSING)
            return self._if_present(
                found, self.read(parent, Step.ATTRIBUTE, name, path, found), path
            )
        if own is None:
            return None
        table, found = (
            self.read(parent, Step.ATTRIBUTE, "__dict__", parent.path, own),
            own.get(name, MISSING),
        )
        return self._if_present(found, self.read(table, Step.ENTRY, name, path, found), path)

    def read_module_attribute(self, module: types.ModuleType, name: str) -> Lookup | None:
        found, path = getattr(module, name, MISSING), f"{module.__name__}.{name}"
        read = None
        if not self._is_original(module, name, found):
            start = self.read(None, Step.OBJECT, module, module.__name__, module)
            read = self.read(start, Step.ATTRIBUTE, name, path, found)
        return self._if_present(found, read, path)

    def read_function_attribute(
        self, function: PythonFunction, parent: Read | None, name: str
    ) -> Lookup | None:
        """Looks up an attribute of `function`, which the read `parent` found."""
        found, path = getattr(function, name, MISSING), f"{function.__name__}.{name}"
        return self._if_present(found, self.follow(parent, Step.ATTRIBUTE, name, path, found), path)

    def read_free_variable(
        self, function: PythonFunction, parent: Read | None, name: str, path: str
    ) -> Lookup | None:
        """Looks up `name` in the closure of `function`, which the read `parent` found."""
        position = function.__code__.co_freevars.index(name)
        try:
            found = function.__closure__[position].cell_contents
        except ValueError:
            return None
        return Lookup(found, self.follow(parent, Step.CELL, position, path, found), path)

    def read_global(
        self, function: PythonFunction, parent: Read | None, name: str, path: str
    ) -> Lookup | None:
        """Looks up `name` in the globals of `function`, and then in its builtins."""
        namespace = function.__globals__
        module = self.follow(parent, Step.ATTRIBUTE, "__globals__", "globals", namespace)
        found = namespace.get(name, MISSING)
        read = self.follow(self.first_read(module, namespace), Step.ENTRY, name, path, found)
        if lookup := self._if_present(found, read, path):
            return lookup
        table = function.__builtins__
        found, read = table.get(name, MISSING), None
        if table is not vars(builtins) or not self._is_original(builtins, name, found):
            read = self.follow(parent, Step.ATTRIBUTE, "__builtins__", "builtins", table)
            read = self.follow(read, Step.ENTRY, name, path, found)
        return None if found is MISSING else Lookup(found, read, path)

    def _is_original(self, module: types.ModuleType, name: str, found: Any) -> bool:
        """Whether a frozen module came with `found`, so that no launch needs to check it.

        Another process may have patched a library, so this adds a read for the disk cache to check.
        """
        if not is_frozen(module.__name__):
            return False
        if origin_of(module) is Origin.FENCEPOST:
            return is_dim3(found) or describe_original(module, name) is not None
        if text := describe_original(module, name):
            path = f"{module.__name__}.{name}"
            self.expect(self.read(None, Step.ORIGINAL, path, path, text), Expectation.VALUE, text)
        return text is not None

    def _if_present(self, found: Any, read: Read | None, path: str) -> Lookup | None:
        """Returns the lookup, or else makes every launch check that the name is still missing."""
        if (found := self.first_found(read, found)) is MISSING:
            self.expect(read, Expectation.IDENTITY, MISSING)
            return None
        return Lookup(found, read, path)
