"""How much work an exec unlocks, as far as the graph has been built."""

from collections.abc import Callable

from ...language.eval.delayed import Continuation, Delayed
from ...language.eval.values import Site


def work_unlocked(start: Delayed, seconds: Callable[[Site], float]) -> float:
    """The longest chain that waits for the node, or its share of all that does, if that is more.

    A node that waits for several others gives each an equal share, so nothing counts twice.
    """
    stack = [start]
    while stack:
        node = stack[-1]
        if node.rank is None:
            waiters = node.waiters or ()
            if unranked := [waiter for waiter in waiters if waiter.rank is None]:
                stack += unranked
                continue
            is_ahead = isinstance(node, Continuation) and node.function and node.site.leads_to_execs
            own = seconds(node.site) if is_ahead else 0.0
            chain = share = 0.0
            for waiter in waiters:
                assert waiter.rank
                chain = max(chain, waiter.rank[0])
                share += waiter.rank[1] / max(waiter.unmet, 1)
            node.rank = own + chain, own + share
        stack.pop()
    assert start.rank
    return max(start.rank)
