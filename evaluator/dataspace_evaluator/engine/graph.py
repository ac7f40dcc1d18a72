"""Tracks which nodes of a program are needed, and which of those are ready.

Demand spreads down from what is asked for, and values come back up as each node's count of unmet
needs reaches zero. Nothing is traversed twice, and nothing recurses on the depth of the graph.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from ..core.errors import DataspaceError
from ..language.eval.delayed import Continuation, Delayed
from ..language.eval.effects import Exec, Inspect
from ..language.eval.read_sets import NOTHING, combined, current_reads, reads_of
from ..language.eval.values import Site, Value


class Graph:
    """The dependency graph of one evaluation.

    `on_error` is called for each continuation that fails. Such a node never settles.
    """

    def __init__(self, on_error: Callable[[Delayed, DataspaceError], None]) -> None:
        self._on_error = on_error
        self._ready: deque[Delayed] = deque()
        self.upcoming: Counter[Site] = Counter()
        """How many continuations are waiting at each site that leads to execs."""
        current_reads.set(NOTHING)

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def demand(self, node: Delayed) -> None:
        """Mark a node as needed, with every node that it needs."""
        if node.waiters is None:
            self._mark_needed(node)
            self._spread_demand(node)

    def wait(self, node: Delayed, needs: Sequence[Delayed]) -> None:
        """Make a ready node wait again, until these nodes have settled."""
        node.needs = needs
        self._spread_demand(node)

    def settle(self, node: Delayed, value: Value) -> None:
        """Give a node its value, and make ready the nodes that waited for nothing else."""
        node.value = value
        if isinstance(node, Exec):
            node.behind = node
        elif isinstance(node, Inspect) and node.inspection.kind in ("rows", "text"):
            node.reads = combined(node.reads, reads_of(node.inspection.files))
        node.needs = ()
        for waiter in node.waiters or ():
            waiter.unmet -= 1
            if not waiter.unmet:
                self._ready.append(waiter)
        node.waiters = []

    def advance(self) -> list[Delayed]:
        """Resume every ready continuation, and return the other ready nodes, to be performed."""
        due = []
        while self._ready:
            node = self._ready.popleft()
            if not isinstance(node, Continuation):
                due.append(node)
                continue
            if node.function and node.site.leads_to_execs:
                self.upcoming[node.site] -= 1
            behind = [] if node.behind is None else [node.behind]
            for need in node.needs:
                if need.behind is not None:
                    behind.append(need.behind)
                if need.fixed_to < node.fixed_to:
                    node.fixed_to = need.fixed_to
                if need.reads is not node.reads:
                    node.reads = combined(node.reads, need.reads)
            node.behind = behind[0] if len(behind) == 1 else tuple(behind) or None
            if node.reads is not current_reads.get():
                current_reads.set(node.reads)
            try:
                # Once resumed, a continuation only stands for the node that it returned.
                result = node.resume() if node.function else node.needs[0].value
            except DataspaceError as error:
                self._on_error(node, error.at(node.site.span))
                continue
            node.reads = current_reads.get()
            if isinstance(result, Delayed):
                self.wait(node, (result,))
            else:
                self.settle(node, result)
        current_reads.set(NOTHING)
        return due

    def _mark_needed(self, node: Delayed) -> list[Delayed]:
        """Mark one node as needed, and return its list of waiters."""
        if node.waiters is None:
            node.waiters = []
            if node.site.leads_to_execs and isinstance(node, Continuation):
                self.upcoming[node.site] += 1
        return node.waiters

    def _spread_demand(self, start: Delayed) -> None:
        stack = [start]
        while stack:
            node = stack.pop()
            fresh = []
            for need in node.needs:
                if need.value is None:
                    if need.waiters is None:
                        fresh.append(need)
                    self._mark_needed(need).append(node)
                    node.unmet += 1
            # Needs are visited in source order, so that errors and execs come in that order.
            stack += reversed(fresh)
            if not node.unmet:
                self._ready.append(node)
