"""A taint analysis that refuses untrusted text which bash would run even though it is quoted.

Bash evaluates a variable's value as an expression in arithmetic, and expands the subscript in a
variable's name. Either runs the command in `a[$(command)]`. Text that holds such an expansion is
tainted. The analysis follows it through the script's variables, in any order of execution, to the
places that evaluate it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from ...core.errors import RunError
from ..bash.parser import ASSIGNMENT, DECLARATIONS, Command, parse, walk
from ..bash.scanner import BashToken, Scanner, Substitution
from .printing import show_scalar
from .strings import UntrustedText, untrusted_spans

_EXPANSION = re.compile(rb"\$[({\[]|`|[<>]\(|\[[^\]]*\$")
_IN_SUBSCRIPT = re.compile(rb"\[.*(?:\$[({\[]|`)", re.DOTALL)
"""An expansion inside a subscript, which can run with no help from the script's own brackets."""
_NAME = re.compile(rb"[A-Za-z_]\w*")
_LITERAL = re.compile(rb"[\w-]+")
_ARGUMENT = re.compile(rb"\$\{?!?[1-9@*]")
_LENGTH = re.compile(rb"\$\{#\w+(?:\[[@*]\])?\}")
_EVALUATED_EXPANSION = re.compile(
    rb"[#!]?(?P<array>\w+)\[(?P<subscript>[^\]]*)\](?::(?![-=+?])(?P<slice>.*))?"
    rb"|[\w@*]+:(?![-=+?])(?P<offset>.*)|!(?P<indirect>\w+)(?!\w|\[[@*])|(?P<prompt>\w+)@P",
    re.DOTALL,
)
_ARGUMENTS = b"@"
"""The name under which all positional parameters are followed."""
_COMPARISONS = (b"-eq", b"-ne", b"-lt", b"-le", b"-gt", b"-ge")
_READERS = (b"read", b"mapfile", b"readarray", b"getopts")
_SET_BY_BASH = (b"_", b"REPLY", b"MAPFILE", b"OPTARG", b"BASH_REMATCH")
_EVALUATED_VARIABLES = (b"RANDOM", b"SRANDOM", b"SECONDS", b"OPTIND", b"HISTCMD", b"PS4")
_COUNTER = re.compile(rb"(?:nproc|\w*grep(?: -\w+)* -[a-z]*c[a-z]*)(?: |$)")
"""A command that prints only a number, whatever it reads."""
_LOADS_CODE = re.compile(rb"BASH_ENV|ENV|PS4|PATH|SHELLOPTS|BASHOPTS|LD_\w+")

_Span = tuple[int, int]


def could_run(text: bytes) -> bool:
    """Return whether the text holds an expansion that could run a command."""
    return _EXPANSION.search(text) is not None


def refuse_evaluated_text(
    pieces: Sequence[bytes], quoted: Sequence[bytes], env: Mapping[bytes, bytes]
) -> None:
    """Raise RunError if untrusted text could run. `quoted` has the pieces after quoting."""
    for name in env:
        if untrusted_spans(name) and _LOADS_CODE.fullmatch(name):
            cause = f"untrusted text cannot name the variable {name.decode()}, which can load code"
            raise RunError(cause, "write that name in the module")
    variables = {
        n: v for n, v in env.items() if untrusted_spans(v) and _untrusted_part_could_run(v)
    }
    if expanded_by_bash := variables.keys() & {b"BASH_ENV", b"ENV", b"PS4"}:
        name = min(expanded_by_bash)
        raise _refusal(variables[name], f"as the variable {name.decode()}")
    offsets = pairwise(accumulate(map(len, quoted), initial=0))
    untrusted = {
        span: p for span, p in zip(offsets, pieces, strict=True) if isinstance(p, UntrustedText)
    }
    # Two harmless texts may meet, in a word or in a variable, and make an expansion.
    is_split = could_run(b"".join(text for text in untrusted.values() if not could_run(text)))
    texts = {s: t for s, t in untrusted.items() if could_run(t) or (is_split and ord("$") in t)}
    if not (texts or variables):
        return
    all_texts = [*texts.values(), *variables.values()]
    is_complete = is_split or any(_IN_SUBSCRIPT.search(text) for text in all_texts)
    analysis = _TaintAnalysis(
        b"".join(quoted), list(texts), env, set(variables), follows_files=is_complete
    )
    if place := analysis.find_evaluation():
        raise _refusal(all_texts[0], f"in {show_scalar(place[:60])}")


def _untrusted_part_could_run(value: bytes) -> bool:
    return could_run(b"".join(value[start:end] for start, end, _ in untrusted_spans(value)))


def _refusal(text: bytes, where: str) -> RunError:
    return RunError(
        f"the untrusted text {show_scalar(text[:60])} could run as code {where}",
        "bash evaluates arithmetic and the names of variables; for a number, use an `int`",
    )


class _TaintAnalysis:
    """The search for variables that may hold tainted text, and for places that evaluate them."""

    def __init__(
        self,
        script: bytes,
        tainted_spans: list[_Span],
        env: Mapping[bytes, bytes],
        tainted_variables: set[bytes],
        *,
        follows_files: bool,
    ) -> None:
        self._script = script
        self._scanner = Scanner(script)
        self._commands = list(walk(parse(self._scanner.tokens)))
        self._functions = {
            c.words[0].text for c in self._commands if c.name == b"function" and c.words
        }
        self._substitutions = [s for command in self._commands for s in command.substitutions]
        self._tainted_spans = tainted_spans
        self._env = env
        self._tainted_variables = tainted_variables
        self._follows_files = follows_files
        self._are_files_tainted = follows_files and bool(tainted_variables)
        """True if a program may have the text, so that anything the script reads may be tainted."""

    def find_evaluation(self) -> bytes:
        """Return the part of the script that may evaluate the text, if there is one."""
        known = None
        while known != (len(self._tainted_variables), self._are_files_tainted):
            known = len(self._tainted_variables), self._are_files_tainted
            self._propagate()
        integers = {*_EVALUATED_VARIABLES, *self._declared(b"i"), *self._declared(b"n")}
        if evaluated := integers & self._tainted_variables:
            return min(evaluated) + b"=..."
        spans = (*self._evaluated_brackets(), *self._evaluated_words())
        return next((self._script[s:e] for s, e in spans if self._is_tainted(s, e)), b"")

    def _propagate(self) -> None:
        """Taint each variable that one more pass over the script could assign the text to."""
        # In arithmetic, a variable that holds another's name has that one's value.
        for name, value in self._env.items():
            if not self._tainted_variables.isdisjoint(_NAME.findall(value)):
                self._tainted_variables.add(name)
        for brackets in self._scanner.brackets:
            default = re.match(rb"(\w+):?=", self._script[brackets.start : brackets.end])
            if brackets.opener == b"${" and default and self._is_tainted(*brackets[1:]):
                self._tainted_variables.add(default[1])
        for command in self._commands:
            self._tainted_variables.update(self._assigned_by(command))
            if self._follows_files and self._passes_taint(command):
                self._are_files_tainted = True
                self._tainted_variables.update(_SET_BY_BASH)

    def _assigned_by(self, command: Command) -> Iterator[bytes]:
        """Yield the variables to which the command may give the text."""
        for word in command.words:
            match = re.match(rb"""["']?""" + ASSIGNMENT.pattern, word.text, re.DOTALL)
            if match and self._is_tainted(word.start + match.end(), word.end):
                yield match[1]
        words = command.words if command.keyword else command.arguments[1:]
        sets_arguments = command.name == b"set" or command.name in self._functions
        if command.name in _READERS and (self._are_files_tainted or self._passes_taint(command)):
            yield from _names_in(words)
        elif command.name in (b"for", b"select") and words:
            if self._any_is_tainted(words[2:]) or (
                len(words) == 1 and _ARGUMENTS in self._tainted_variables
            ):
                yield words[0].text
        elif command.name == b"printf" and self._any_is_tainted(words):
            yield from _names_in(_operands(words, b"-v"))
            yield from (word.text[2:] for word in words[:1] if word.text.startswith(b"-v"))
        elif sets_arguments and self._any_is_tainted(words):
            yield _ARGUMENTS

    def _passes_taint(self, command: Command) -> bool:
        """Return whether the command gives tainted text to a program, a file or a builtin."""
        if command.name in (*DECLARATIONS, b"function") and command.name != b"export":
            return False
        documents = [t.document for _, t in command.redirections if t.document]
        words = [*command.words, *(target for _, target in command.redirections)]
        return bool(command.name) and (
            self._any_is_tainted(words) or any(self._is_tainted(d.start, d.end) for d in documents)
        )

    def _declared(self, attribute: bytes) -> Iterator[bytes]:
        """Yield the variables that are declared with an option such as `-i`."""
        for command in self._commands:
            words = [word.text for word in command.arguments[1:]]
            options = b"".join(word for word in words if word.startswith(b"-"))
            if command.name in DECLARATIONS and attribute in options:
                yield from _names_in(command.arguments[1:])

    def _evaluated_brackets(self) -> Iterator[_Span]:
        """Yield the spans of arithmetic, subscripts and expansions that bash evaluates."""
        # The key of an associative array is text, except within arithmetic.
        maps = set(self._declared(b"A"))
        for opener, start, end in self._scanner.brackets:
            if opener != b"${":
                is_assigned = self._script.startswith((b"=", b"+="), end)
                if opener.endswith((b"((", b"$[")) or (is_assigned and opener[:-1] not in maps):
                    yield start - len(opener), end
            elif match := _EVALUATED_EXPANSION.match(self._script, start, end):
                parts = {"slice", "offset", "indirect", "prompt"}
                if (
                    match["array"]
                    and self._script[start] == ord("!")
                    and match["subscript"] != b"@"
                ):
                    yield match.span("array")
                if match["array"] not in maps:
                    parts.add("subscript")
                yield from (match.span(part) for part in sorted(parts) if match[part])
                if (match["indirect"] or match["prompt"] or b"").isdigit():
                    yield start - len(opener), end

    def _evaluated_words(self) -> Iterator[_Span]:
        """Yield the spans of the arguments that builtins evaluate as arithmetic or as names."""
        arrays = {*self._declared(b"a"), *self._declared(b"A")}
        arrays.update(re.findall(rb"(\w+)(?:\+?=\(|\[)", self._script))
        for command in self._commands:
            found = [target for operator, target in command.redirections if b">&" in operator.text]
            name = command.name
            words = command.words if command.keyword else command.arguments[1:]
            if name in (b"let", b"unset", b"wait"):
                found += words
            elif name in _READERS:
                skipped = {
                    w for option in b"-d -p -t -u -n -N".split() for w in _operands(words, option)
                }
                found += [word for word in words if word not in skipped]
            elif name == b"printf":
                found += _operands(words, b"-v")
                if self._follows_files and len(words) > 1:
                    found.append(words[0])  # It may expand to `-v` and a name.
            elif name in (b"test", b"[", b"[["):
                found += self._test_operands(name, words)
            elif name in DECLARATIONS:
                yield from (_evaluated_in_declaration(word, arrays) for word in words)
            is_arithmetic = name in (b"let", b"[[")
            # Elsewhere a variable's own name stands for the variable, and not for its value.
            found = [word for word in found if is_arithmetic or not _LITERAL.fullmatch(word.text)]
            yield from ((word.start, word.end) for word in found)

    def _test_operands(self, name: bytes, words: list[BashToken]) -> list[BashToken]:
        found = _operands(words, b"-v")
        if name == b"[[":
            for left, right in pairwise(words):
                if left.text in _COMPARISONS or right.text in _COMPARISONS:
                    found += (left, right)
        elif self._follows_files:
            # An unquoted variable may split into `-v` and a name.
            found += [word for word in words if word.text.startswith(b"$")]
        return found

    def _any_is_tainted(self, words: Sequence[BashToken]) -> bool:
        return any(self._is_tainted(word.start, word.end) for word in words)

    def _is_tainted(self, start: int, end: int) -> bool:
        """Return whether this part of the script may expand to tainted text, or to a name
        for it.
        """
        for substitution in self._substitutions:
            if start < substitution.start and substitution.end < end:
                return (
                    self._prints_taint(substitution)
                    or self._is_tainted(start, substitution.start - len(substitution.opener))
                    or self._is_tainted(substitution.end + 1, end)
                )
        code = _LENGTH.sub(b"", self._script[start:end])
        return (
            any(low < end and start < high for low, high in self._tainted_spans)
            or not self._tainted_variables.isdisjoint(_NAME.findall(code))
            or (_ARGUMENTS in self._tainted_variables and _ARGUMENT.search(code) is not None)
        )

    def _prints_taint(self, substitution: Substitution) -> bool:
        """Return whether the output of a command substitution may be tainted."""
        for pipeline in parse(substitution.tokens):
            last = pipeline.commands[-1]
            files = [target.text for op, target in last.redirections if op.text in (b">", b">>")]
            is_redirected = any(not file.startswith((b"/dev/stdout", b"/dev/fd")) for file in files)
            if is_redirected or _COUNTER.match(b" ".join(word.text for word in last.arguments)):
                continue
            if last.name in (b"echo", b"printf", b"wc"):
                if self._any_is_tainted(last.words):
                    return True
            elif self._are_files_tainted or self._is_tainted(pipeline.start, pipeline.end):
                return True
        return False


def _names_in(words: Sequence[BashToken]) -> list[bytes]:
    return [match[0] for word in words if (match := _NAME.match(word.text.lstrip(b"\"'")))]


def _operands(words: Sequence[BashToken], option: bytes) -> list[BashToken]:
    """Return the words that hold the value of an option."""
    joined = [word for word in words if word.text.startswith(option) and word.text != option]
    return joined + [w for before, w in pairwise(words) if before.text.strip(b"\"'") == option]


def _evaluated_in_declaration(word: BashToken, arrays: set[bytes]) -> _Span:
    """Return the span that `declare` evaluates in this argument, which may be empty.

    `declare` evaluates a name's subscript, and an array's value if that is given as text.
    """
    match = re.match(rb"""["']?([A-Za-z_]\w*)\+?=""", word.text)
    is_text = match and (match[1] not in arrays or word.text.startswith(b"(", match.end()))
    if is_text or _LITERAL.fullmatch(word.text):
        return word.start, word.start
    return word.start, word.end
