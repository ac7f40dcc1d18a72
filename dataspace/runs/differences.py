"""Says which key inputs of two execs differ, under the names that the user knows them by."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import zip_longest

from dataspace_evaluator.core.diagnostics import printable
from dataspace_evaluator.core.errors import DamagedError, NotFoundError
from dataspace_evaluator.engine.keys import KeyInputs, decode_key_inputs
from dataspace_evaluator.language.syntax.lexer import decode_text
from dataspace_evaluator.language.types.modules import abbreviate
from dataspace_evaluator.model.artifacts import Dir
from dataspace_evaluator.model.attempts import Attempt, Hole, HoleInput
from dataspace_evaluator.storage.blobs import transfer
from dataspace_evaluator.storage.blobs.protocol import BlobStore

log = logging.getLogger(__name__)

MAX_REASONS = 8

_HOLE = re.compile(r"\{\{.*?\}\}")
_OTHER_FIELDS = {
    "refinements": "the type of an output changed",
    "output_names": "the name of an output changed",
    "outputs": "its outputs are declared differently",
    "secrets": "it is given other secrets",
    "repeat": "it is a deliberate repetition",
    "effect": "it is no longer an effect",
    "network": "the grant `network` was given or taken away",
}


def without_names(script: str) -> str:
    """Return a script without the expressions in its holes, on which no key depends."""
    return _HOLE.sub("{{}}", script)


def skeleton(attempt: Attempt) -> str:
    return without_names(attempt.step.text)


def compare_dirs(name: str, old: Dir, new: Dir) -> Iterator[str]:
    """Yield a sentence for each path that differs between two dirs."""

    def shown(path: bytes) -> str:
        return printable(f"{name}/{decode_text(path)}")

    for path in sorted({*old.files, *new.files, *old.empty, *new.empty}):
        if path not in old.files and path not in old.empty:
            yield f"{shown(path)} was added"
        elif path not in new.files and path not in new.empty:
            yield f"{shown(path)} was removed"
        elif old.files.get(path) != new.files.get(path):
            yield f"{shown(path)} changed"
        elif (path in old.executable) != (path in new.executable):
            yield f"{shown(path)} is {'now' if path in new.executable else 'no longer'} executable"


def first_reasons(reasons: Sequence[str]) -> list[str]:
    """Return the first few reasons, and a count of the rest."""
    more = len(reasons) - MAX_REASONS
    return [*reasons[:MAX_REASONS], f"and {more:,} more"] if more > 1 else list(reasons)


class Differences:
    """The differences between the execs of two runs, which had these params."""

    def __init__(
        self, store: BlobStore, old_params: Mapping[str, str], params: Mapping[str, str]
    ) -> None:
        self._store = store
        names = sorted({*old_params, *params})
        pairs = {name: (old_params.get(name), params.get(name)) for name in names}
        self._params = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
        self._dirs: dict[tuple[str, str, str], list[str]] = {}

    def between(self, old: Attempt, new: Attempt) -> list[str]:
        """Return the reasons that the new attempt's key is not the old one's."""
        was, now = decode_key_inputs(old.key_inputs), decode_key_inputs(new.key_inputs)
        reasons = [*_script(old, new), *self._holes(old, new), *self._env(was, now)]
        reasons += _environment(old, new, dict(was.environment), dict(now.environment))
        reasons += [r for f, r in _OTHER_FIELDS.items() if getattr(was, f) != getattr(now, f)]
        if was.workspace == now.workspace and was.attributes != now.attributes:
            reasons.append(
                "the workspace's files have other modes, or were written in another order"
            )
        if was.script == now.script and was.input_names != now.input_names:
            reasons += _renamed(was, now, new)
        fields = (f for f in was.__struct_fields__ if getattr(was, f) != getattr(now, f))
        return first_reasons(list(dict.fromkeys(reasons)) or [f"its {f} changed" for f in fields])

    def _holes(self, old: Attempt, new: Attempt) -> Iterator[str]:
        by_expression = {hole.expression: hole for hole in old.holes}
        is_aligned = skeleton(old) == skeleton(new) and len(old.holes) == len(new.holes)
        for position, hole in enumerate(new.holes):
            before = old.holes[position] if is_aligned else by_expression.get(hole.expression)
            if before and (before.inputs or hole.inputs):
                yield from self._inputs(before, hole)
            elif before and before.text != hole.text:
                yield from self._text(_braced(hole), before.text, hole.text)

    def _env(self, was: KeyInputs, now: KeyInputs) -> Iterator[str]:
        old, new = (
            {decode_text(k): printable(decode_text(v)) for k, v in i.env} for i in (was, now)
        )
        for name in sorted({*old, *new}):
            if name not in old or name not in new:
                yield f"the variable {name} was {'added' if name in new else 'removed'}"
            elif old[name] != new[name]:
                yield from self._text(f"the variable {name}", old[name], new[name])

    def _text(self, what: str, old: str, new: str) -> Iterator[str]:
        param = self._param_behind(what, old, new)
        if "\n" in old + new:
            lines = old.split("\n"), new.split("\n")
            yield from (f"line {n} of {what}{param} {how}" for n, how in _edits(*lines, *lines))
        else:
            yield f"{what}{param} {_was_now(old, new)}"

    def _inputs(self, before: Hole, hole: Hole) -> Iterator[str]:
        olds, news = before.inputs, hole.inputs
        if [(n.kind, n.digest) for n in olds] == [(n.kind, n.digest) for n in news]:
            return
        if len(olds) == len(news) == 1:
            yield from self._input(hole, olds[0], news[0])
            return
        gone, come = _changed(olds, news)
        if not (gone or come):
            yield f"{_braced(hole)} is in another order"
        by_name: dict[str, list[HoleInput]] = {}
        for item in reversed(gone):
            by_name.setdefault(_title(item), []).append(item)
        for item in come:
            if by_name.get(_title(item)):
                yield from self._input(hole, by_name[_title(item)].pop(), item)
            else:
                yield f"{_title(item)} was added to {_braced(hole)}"
        for item in (item for left in by_name.values() for item in left):
            yield f"{_title(item)} was removed from {_braced(hole)}"

    def _input(self, hole: Hole, old: HoleInput, new: HoleInput) -> Iterator[str]:
        name = _title(new) if new.name else _braced(hole)
        if old.name and new.name and old.name != new.name:
            param = self._param_behind(hole.expression, old.name, new.name)
            yield f"{_braced(hole)}{param} was {old.name}, and is now {new.name}"
        elif old.kind == new.kind == "dir":
            key = name, old.digest, new.digest
            if key not in self._dirs:
                try:
                    listings = (transfer.read_blob(self._store, n.digest) for n in (old, new))
                    self._dirs[key] = list(compare_dirs(name, *map(Dir.from_listing, listings)))
                except (NotFoundError, DamagedError):
                    log.debug("the listings of %s cannot be compared", name, exc_info=True)
                    self._dirs[key] = [f"{name} changed"]
            yield from self._dirs[key]
        else:
            yield f"{name} changed"

    def _param_behind(self, what: str, old: str, new: str) -> str:
        """Return a clause that names a changed param, if the value has its name or its text."""
        names = [name for name in self._params if re.search(rf"\b{re.escape(name)}\b", what)]
        names += [
            name
            for name, (was, now) in self._params.items()
            if (was is None or _times_in(old, was) > _times_in(new, was) or old == was)
            and (now is None or _times_in(new, now) > _times_in(old, now) or new == now)
        ]
        return f", from the param -{names[0]}," if names else ""


def _renamed(was: KeyInputs, now: KeyInputs, attempt: Attempt) -> Iterator[str]:
    """Yield a reason for each input that has the same bytes and another suffix or name."""
    files = [(hole, n) for hole in attempt.holes for n in hole.inputs if n.kind == "file"]
    for (hole, item), old, new in zip(files, was.input_names, now.input_names, strict=False):
        if old != new:
            what = _title(item) if item.name else _braced(hole)
            before, after = (name or suffix or "none" for suffix, name in (old, new))
            changed = "name" if old[1] or new[1] else "suffix"
            yield f"the {changed} of {what} {_was_now(before, after)}"


def _times_in(text: str, word: str) -> int:
    """Count a word in a text, but not where it is part of a longer word or number."""
    return len(re.findall(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", text)) if word else 0


def _braced(hole: Hole) -> str:
    is_mount = hole.expression.startswith('mounts["/')
    return hole.expression if is_mount else f"{{{{{abbreviate(hole.expression)}}}}}"


def _title(item: HoleInput) -> str:
    title = item.name or f"a {item.kind}"
    return f"{title} for {item.subject}" if item.subject else title


def _changed(
    olds: Sequence[HoleInput], news: Sequence[HoleInput]
) -> tuple[list[HoleInput], list[HoleInput]]:
    """Return the inputs that are only in the old list, and those that are only in the new.

    Names count before digests, since the inputs for several samples may have the same bytes.
    """

    def exactly(item: HoleInput) -> Hashable:
        return _title(item), item.digest

    gone, come = _only_in(olds, news, exactly), _only_in(news, olds, exactly)
    replaced = {_title(item) for item in gone} & {_title(item) for item in come}

    def unless_replaced(item: HoleInput) -> Hashable:
        return exactly(item) if _title(item) in replaced else item.digest

    return _only_in(gone, come, unless_replaced), _only_in(come, gone, unless_replaced)


def _only_in(
    these: Sequence[HoleInput], others: Sequence[HoleInput], key: Callable[[HoleInput], Hashable]
) -> list[HoleInput]:
    unmatched = Counter(map(key, others))
    found = []
    for item in these:
        unmatched[key(item)] -= 1
        if unmatched[key(item)] < 0:
            found.append(item)
    return found


def _script(old: Attempt, new: Attempt) -> Iterator[str]:
    texts = (
        text.split("\n") for text in (skeleton(old), skeleton(new), old.step.text, new.step.text)
    )
    for number, how in _edits(*texts):
        yield f"the script line at {new.step.path}:{new.step.line + number - 1} {how}"


def _edits(
    old: list[str], new: list[str], old_shown: list[str], new_shown: list[str]
) -> Iterator[tuple[int, str]]:
    """Yield the number of each new line that changed, with a description of the change."""
    for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            continue
        pairs = zip_longest(old_shown[i:i_end], new_shown[j:j_end])
        for number, (was, now) in enumerate(pairs, j + 1):
            if was is None:
                yield number, f"is new: `{abbreviate(now.strip())}`"
            elif now is None:
                yield j_end + 1, f"no longer follows `{abbreviate(was.strip())}`"
            elif was.strip() == now.strip():
                yield number, "has other white space"
            else:
                yield number, _was_now(was.strip(), now.strip())


def _was_now(old: str, new: str) -> str:
    """Describe a change of text. Long texts are shown from a little before where they differ."""
    same = next((i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), None)
    skipped = (min(len(old), len(new)) if same is None else same) - 20
    if max(len(old), len(new)) > 60 and skipped > 3:
        old, new = f"...{old[skipped:]}", f"...{new[skipped:]}"
    return f"was `{abbreviate(old)}`, and is now `{abbreviate(new)}`"


def _environment(
    old: Attempt, new: Attempt, was: dict[str, str], now: dict[str, str]
) -> Iterator[str]:
    if old.image != new.image and was.get("image") != now.get("image"):
        names = [a.image.name if a.image else "host" for a in (old, new)]
        if names[0] != names[1] or not (old.image and new.image):
            yield f"the image {_was_now(*names)}"
        else:
            ids = (image.digest.removeprefix("sha256:")[:12] for image in (old.image, new.image))
            yield f"the image `{names[1]}` {_was_now(*ids)}"
    for fact in sorted(was.keys() & now.keys() - {"image"}):
        if was[fact] != now[fact]:
            yield {
                "packages": "the Python or conda packages on PATH changed",
                "credentials": "the AWS credentials are someone else's",
            }.get(fact, f"the {fact} changed")
    # A program that comes or goes with the script's text has been accounted for.
    if not (old.image or new.image) and (old.step.text, old.holes) == (new.step.text, new.holes):
        for fact in sorted(was.keys() ^ now.keys()):
            yield f"the {fact} is {'now' if fact in now else 'no longer'} there"
