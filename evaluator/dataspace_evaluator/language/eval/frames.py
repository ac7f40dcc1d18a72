"""Where the values of names are kept.

A frame is a list: the enclosing frame, then a slot for each binding, in order. Rebinding a name
takes a new slot, so closures keep seeing the old one. A `FrameLayout` knows the slots in advance.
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
    def __init__(self, parent: FrameLayout | None = None, names: Iterable[str] = ()) -> None:
        self.read: set[str] = set()
        """These are the names of its own that code has been compiled to read."""
        self._parent = parent
        self._slots: dict[str, int] = {}
        self._size = 1
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        self._slots[name] = self._size
        self._size += 1

    def add_pattern(self, pattern: tree.Pattern) -> FrameLayout:
        for name in tree.bound_names(pattern):
            self.add(name.text)
        return self

    def reader(self, name: str) -> Code:
        layout, hops = self, 0
        while name not in layout._slots:
            assert layout._parent, "the checker has seen that every name is bound"
            layout, hops = layout._parent, hops + 1
        layout.read.add(name)
        slot, path = layout._slots[name], range(hops)

        def read(frame: Frame) -> Value:
            for _ in path:
                frame = frame[0]
            return frame[slot]

        return read if hops else itemgetter(slot)
