"""Whenever an update is accepted as a minor, a program that checked against the old version
still checks, and runs, when it is refreshed. Interfaces are random."""

import random
import re
from itertools import count

import pytest

from support import write

SCALARS = {"int": "1", "string": '"s"', "bool": "true", "float": "0.5"}


def random_type(rng, depth=2):
    kind = rng.choice(
        ["record", "record", "sum", "list", "map", "tuple", "func"] * bool(depth) + ["scalar"] * 2
    )
    if kind == "scalar":
        return kind, rng.choice(list(SCALARS))
    names = {
        "record": rng.sample("abc", rng.randint(1, 2)),
        "sum": rng.sample("ABC", rng.randint(1, 2)),
    }
    default = {"list": "0", "map": "0"}.get(kind, "01")
    return kind, {name: random_type(rng, depth - 1) for name in sorted(names.get(kind, default))}


def mutated(rng, type):
    """Often a subtype or a supertype."""
    kind, parts = type
    if kind == "scalar" or rng.random() < 0.02:
        return type if rng.random() < 0.97 else random_type(rng, 1)
    parts = {name: mutated(rng, part) for name, part in parts.items()}
    if kind in ("record", "sum") and rng.random() < 0.5:
        name = rng.choice("abc" if kind == "record" else "ABC")
        if name not in parts:
            parts[name] = random_type(rng, 1)
        elif len(parts) > 1:
            del parts[name]
    return kind, parts


class Writer:
    def __init__(self):
        self.aliases, self.numbers = [], count()

    def type(self, type):
        """Each level has a private alias, so that nothing depends on precedence."""
        kind, parts = type
        if kind == "scalar":
            return parts
        inner = {name: self.type(part) for name, part in parts.items()}
        text = {
            "record": "{" + ", ".join(f"{name} {t}" for name, t in inner.items()) + "}",
            "sum": " | ".join(f"#{name}({t})" for name, t in inner.items()),
            "list": f"[{inner.get('0')}]",
            "map": f"[string:{inner.get('0')}]",
            "tuple": f"({inner.get('0')}, {inner.get('1')})",
            "func": f"func({inner.get('0')}) {inner.get('1')}",
        }[kind]
        self.aliases.append(f"type {(alias := f't{next(self.numbers)}')} {text}")
        return alias

    def value(self, type):
        kind, parts = type
        if kind == "scalar":
            return SCALARS[parts]
        inner = {name: self.value(part) for name, part in parts.items()}
        if kind == "func":
            return (
                f"(func(x {self.type(parts['0'])}) => {self.use('x', parts['0'])} ~> {inner['1']})"
            )
        text = {
            "record": "{" + ", ".join(f"{name}: {v}" for name, v in inner.items()) + "}",
            "sum": f"#{max(inner)}({inner[max(inner)]})",
            "list": f"[{inner.get('0')}]",
            "map": f'["k": {inner.get("0")}]',
            "tuple": f"({inner.get('0')}, {inner.get('1')})",
        }[kind]
        return f"(func(v {self.type(type)}) => v)({text})"

    def use(self, text, type):
        """An int that touches every part of the value."""
        kind, parts = type
        if kind == "scalar":
            return f"len([{text}, {SCALARS[parts]}])"
        if kind == "sum":
            return f"(switch {text} {{ {' '.join(f'case #{n}(p): ' + self.use('p', t) for n, t in parts.items())} }})"
        if kind == "func":
            return self.use(f"{text}({self.value(parts['0'])})", parts["1"])
        if kind == "tuple":
            return f"({{ val (l, r) = {text}; {self.use('l', parts['0'])} + {self.use('r', parts['1'])} }})"
        steps = {name: {"list": "[0]", "map": '["k"]'}.get(kind, f".{name}") for name in parts}
        return "(" + " + ".join(self.use(text + steps[name], t) for name, t in parts.items()) + ")"


def library(export, param):
    writer = Writer()
    use, value = writer.use("p", param), writer.value(export)
    # A param's type cannot name an alias that is declared after it.
    declared = writer.type(param)
    for alias in reversed(writer.aliases):
        _, name, text = alias.split(" ", 2)
        declared = re.sub(rf"\b{name}\b", f"({text})" if text[0] in "#f" else text, declared)
    return "\n".join([f"param p {declared}", *writer.aliases, f"val Main = {use} ~> {value}"])


def importer(name, export, param):
    writer = Writer()
    made = f'val lib = make("dataspace://{name}", p := {writer.value(param)})'
    use = f"val Main = {writer.use('lib.Main', export)}"
    # Equal types unify, but a type and its subtype may not.
    both = f"val Both = len([lib.Main, {writer.value(export)}])"
    return "\n".join([*writer.aliases, made, use, both])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_minor_never_breaks_an_importer(cli, seed):
    rng, minors, refusals = random.Random(seed), 0, 0
    for number in range(40):
        lib, user = f"lib{number}", f"user{number}"
        old = random_type(rng), random_type(rng)
        while (new := tuple(mutated(rng, t) if rng.random() < 0.6 else t for t in old)) == old:
            pass
        write({"old.rf": library(*old), "new.rf": library(*new), "user.rf": importer(lib, *old)})
        cli.ok("publish", lib, "old.rf")
        cli.ok("publish", user, "user.rf")
        update = cli("publish", lib, "new.rf")
        if update.status:
            assert "would break" in update.err
            refusals += 1
        else:
            assert cli.ok("refresh", user) == f"{user}@1.1"
            assert int(cli.ok("get", user)) > 0
            minors += 1
    assert min(minors, refusals) >= 3
