"""The examples on a name's page, which show how to use it from Python, a shell and a module."""

from dataspace.catalog.protocol import Version
from dataspace_bundler.modules.loader import CATALOG_SCHEME
from dataspace_evaluator.language.types.model import kind_of, refinement_of
from dataspace_evaluator.language.types.modules import Interface

_PLACEHOLDERS = {
    "string": '"TEXT"',
    "int": "1",
    "float": "1.0",
    "bool": "true",
    "file": '"PATH"',
    "dir": '"PATH"',
}


def usage_snippets(version: Version, interface: Interface, members: list[str]) -> dict[str, str]:
    """Return an example by heading. `members` are the version's members that are data.

    Names and members are plain words, so none needs quoting.
    """
    ref = f"{version.name}@{version.major}"
    required_kinds = {
        name: kind_of(param.type)
        for name, param in interface.params.items()
        if param.default is None
    }
    snippets = {}
    if members:
        member = "Main" if "Main" in members else members[0]
        target = ref if member == "Main" else f"{ref}:{member}"
        member_type = interface.exports.fields[member]
        refinement = refinement_of(member_type)
        table = refinement if refinement and refinement.is_table else None
        output = ""
        if kind_of(member_type) in ("file", "dir"):
            suffix = f".{table.format}" if table else ""
            if version.content and member == "Main":
                suffix = version.content.suffix or suffix
            output = f"./{version.name.rpartition('/')[2]}{suffix}"
        snippets["Python"] = _python(target, required_kinds, is_table=table is not None)
        snippets["Shell"] = _shell(target, required_kinds, output)
    snippets["In a module"] = _module(ref, required_kinds)
    return snippets


def _python(target: str, param_kinds: dict[str, str], *, is_table: bool) -> str:
    arguments = [f'"{target}"']
    for name, kind in param_kinds.items():
        arguments.append(f"{name}={'True' if kind == 'bool' else _placeholder(kind)}")
    call = f"dataspace.get({', '.join(arguments)})"
    return "import dataspace\n" + (f"t = {call}\nt.to_pandas()" if is_table else call)


def _shell(target: str, param_kinds: dict[str, str], output: str) -> str:
    words = ["dataspace", "get", target]
    for name, kind in param_kinds.items():
        unquoted = _placeholder(kind).strip('"')
        words.append(f"-{name}={unquoted}")
    if output:
        words += ["-o", output]
    return " ".join(words)


def _module(ref: str, param_kinds: dict[str, str]) -> str:
    arguments = [f'"{CATALOG_SCHEME}{ref}"']
    for name, kind in param_kinds.items():
        value = f"{kind}({_placeholder(kind)})" if kind in ("file", "dir") else _placeholder(kind)
        arguments.append(f"{name} := {value}")
    return f"val m = make({', '.join(arguments)})"


def _placeholder(kind: str) -> str:
    return _PLACEHOLDERS.get(kind, "...")
