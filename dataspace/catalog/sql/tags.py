"""Moves and deletes tags. Each move can be undone."""

from dataspace_evaluator.core.errors import NotFoundError, RefusedError

from ..protocol import Action, Version
from ..refs import Ref, parse_ref
from .rows import Rows
from .tables import events, tags


def move(rows: Rows, ref: Ref, tag: str, *, breaking: bool, action: Action = "tag") -> Version:
    id, version = rows.require(ref)
    version.available()
    current = rows.find(Ref(ref.name, tag=tag))
    if current and current[0] == id and action == "tag":
        return version
    if current and current[1].major != version.major and not breaking:
        cause = f"this would move `{tag}` from {current[1]} to another major version, {version}"
        raise RefusedError(cause, "pass `--breaking` once all that follow the tag are ready")
    _delete(rows, ref.name, tag)
    rows.execute(tags.insert(), {"name": ref.name, "tag": tag, "version": id})
    rows.log(action, version, tag)
    return version


def move_back(rows: Rows, name: str, tag: str, *, breaking: bool) -> Version:
    """Undo the tag's last move, by replaying its log. An empty number stands for a deletion."""
    numbers: list[str] = []
    for event in rows.events(events.c.name == name, events.c.tag == tag):
        if event.action == "tag back":
            numbers.pop()
            while not numbers[-1]:
                numbers.pop()
        else:
            numbers.append(event.version if event.action == "tag" else "")
    if not (earlier := [number for number in numbers[:-1] if number]):
        rows.require(Ref(name, tag=tag))
        raise NotFoundError(f"`{tag}` has been nowhere before {name}@{numbers[-1]}")
    return move(rows, parse_ref(f"{name}@{earlier[-1]}"), tag, breaking=breaking, action="tag back")


def remove(rows: Rows, name: str, tag: str) -> None:
    _, version = rows.require(Ref(name, tag=tag))
    _delete(rows, name, tag)
    rows.log("untag", version, tag)


def _delete(rows: Rows, name: str, tag: str) -> None:
    rows.execute(tags.delete().where(tags.c.name == name, tags.c.tag == tag))
