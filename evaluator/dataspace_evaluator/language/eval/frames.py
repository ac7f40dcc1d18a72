"""Frames, which hold the values of names at run time.

A frame is a list of the enclosing frame and then a slot for each binding, in order. Rebinding a
name takes a new slot, so closures keep seeing the old value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import itemgetter

from ..syntax import tree
from .values import Value

Frame = list[Value]
Code = Callable[[Frame], Value]
"""A compiled expression."""


class FrameLayout:
    """The slot of each name in a frame, which is worked out at compile time."""

    def __init__(self, parent: FrameLayout | None = None, names: Iterable[str] = ()) -> None:
        self.read: set[str] = set()
        """The names in this frame that compiled code reads."""
        self._parent = parent
        self._slots: dict[str, int] = {}
        self._size = 1
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        self._slots[name] = self._size
        self._size += 1

    def add_pattern(self, pattern: tree.Pattern) -> FrameLayout:
        """Add a slot for each name that the pattern binds, and return this layout."""
        for name in tree.bound_names(pattern):
            self.add(name.text)
        return self

    def reader(self, name: str) -> Code:
        """Return code that reads the name from this frame or an enclosing one."""
        layout = self
        hops = 0
        while name not in layout._slots:
            assert layout._parent, "the checker requires every name to be bound"
            layout = layout._parent
            hops += 1
        layout.read.add(name)
        slot = layout._slots[name]
        path = range(hops)

        def read(frame: Frame) -> Value:
            for _ in path:
                frame = frame[0]
            return frame[slot]

        return read if hops else itemgetter(slot)
