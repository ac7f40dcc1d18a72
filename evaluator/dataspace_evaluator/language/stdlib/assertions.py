"""The system module `$/test`."""

from msgspec.structs import replace

from ...core.errors import RunError
from ..eval.delayed import Delayed, Pending, when
from ..eval.effects import Exec, Notice
from ..eval.forcing import deep
from ..eval.values import Site, Value
from ..syntax.lexer import decode_text
from ..types.model import BOOL, INT, STRING, TOP, UNIT, ListType, MapType, func
from .module_builder import export, system_module

MAX_REPEATS = 10_000

TEST = system_module("Assertions.")


@export(TEST, "Assert", func(UNIT, tests=ListType(BOOL)), "deep")
def _assert(site: Site, tests: list[bool]) -> tuple[()]:
    """Fail with the index of each test that is false."""
    if failed := [str(index) for index, holds in enumerate(tests) if not holds]:
        raise RunError(f"failed assertion {site.label}[{' '.join(failed)}]")
    return ()


@export(TEST, "AssertMap", func(BOOL, tests=MapType(STRING, BOOL)), "deep")
def _assert_map(site: Site, tests: dict[bytes, bool]) -> bool:
    """Return true, or fail with the key of each test that is false."""
    if failed := [decode_text(key) for key in sorted(tests) if not tests[key]]:
        raise RunError(f"failed assertion {site.label}[{', '.join(failed)}]")
    return True


@export(TEST, "All", func(BOOL, tests=ListType(BOOL)), "deep")
def _all(_: Site, tests: list[bool]) -> bool:
    """Return true, or fail with the index of the first test that is false."""
    if not all(tests):
        raise RunError(f"test {tests.index(False)} is false")
    return True


@export(TEST, "ExecRepeatAndCheck", func(BOOL, value=TOP, times=INT), "nothing")
def _repeat_and_check(site: Site, value: Value, times: Value) -> Value:
    """Run each exec that the value depends on that many times in all, and return whether each gave
    the same outputs every time. Effects, and execs marked nondeterministic, are left out.
    """
    if not isinstance(value, Pending):
        remedy = "pass an exec's result"
        raise RunError("`ExecRepeatAndCheck` needs a delayed value", remedy, site.span)
    forced = deep(site, value)

    def repeat(_: Value, times: int) -> Value:
        execs = _execs_behind(forced)
        if times > 1 and not execs:
            raise RunError("there is no exec behind this value")
        if times > MAX_REPEATS:
            raise RunError(f"an exec may be repeated at most {MAX_REPEATS:,} times")
        verdicts = [_is_stable(node, times) for node in execs if node.spec.deterministic]
        return when(site, verdicts, lambda *stable: all(stable))

    return when(site, (forced, times), repeat)


def _is_stable(node: Exec, times: int) -> Value:
    """Repeat an exec, and return whether all its outputs agree. Notify the user if they do not."""
    site = Site(node.site.span, node.site.label)

    def compare(*results: Value) -> Value:
        if len({tuple(artifact.identity for artifact in outputs) for outputs in results}) == 1:
            return True
        notice = Notice(site, f"{site.label} gave different outputs when repeated")
        return when(site, (notice,), lambda _: False)

    specs = (replace(node.spec, repeat=count) for count in range(1, times))
    repeats = [Exec(node.site, spec, node.expressions, node.values) for spec in specs]
    return when(site, [node, *repeats], compare)


def _execs_behind(value: Value) -> list[Exec]:
    """Return the execs that a settled value came from."""
    stack = [value.behind] if isinstance(value, Delayed) else []
    seen: dict[int, object] = {}
    while stack:
        item = stack.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            if isinstance(item, tuple):
                stack += item
    return [item for item in seen.values() if isinstance(item, Exec)]
