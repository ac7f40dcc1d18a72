"""Adding to a script the checks that `bash -e -o pipefail` leaves out.

Bash ignores a failure inside most substitutions, does not wait for `>(...)`, and only warns of a
here-document that never ends. A script that has substitutions or background jobs gets calls to the
functions of `strict_bash.bash`. Bash's line numbers stay right.
"""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

from ..core.diagnostics import printable
from ..core.errors import ExecError
from ..language.bash.parser import ASSIGNMENT, Command, Pipeline, parse, walk
from ..language.bash.scanner import Scanner, Substitution

_MAY_NEED_GUARD = re.compile(rb"\$\((?!\()|`|[<>]\(|<<|(?<![&|<>])&(?![&>])|\beval\s")
_PREDICATE = (
    r"""^([A-Za-z_0-9]+=[^ (]* +"""
    r"""|(command|builtin|env|time|nice|stdbuf|git|timeout +[0-9.smh]+) +(-[a-uL0-9]+ +)*)*"""
    r"""(\(\(|["\$]?\\?([^ =]*/)?([a-z0-9]*grep|GREP|rg|(z|bz|xz|s)?(diff|cmp)|test|\[\[?|which"""
    r"""|type|hash|command +-[vV]|expr|let|read|printenv|pidof|compgen)"?([ <>]|$))"""
)
"""Matches a command whose status 1 means "no". Both Python and bash read this pattern."""
_CATCHES_SIGPIPE = (
    r"^([A-Za-z_0-9]+=[^ (]* +)*([^ =]*/)?(python[0-9.]*|[^ =]*\.py|Rscript|java|node|xargs)( |$)"
)
"""Matches a program that reports a closed pipe like any other error. Bash reads this too."""
_BEFORE_GREP = re.compile(
    rb"(?:xargs(?:\s+(?:-[0rtx]+|-[nPL]\s*\d+|-I\s*\{\}|-d\s*\S+))*\s+"
    rb"|find\s.*\s-exec\s+(?=[^;]*\+(?:\s|$)))(?=[a-z]*grep\s)"
)
"""Matches a command up to the `grep` that it runs, and whose status 1 it takes for a failure."""
_BOOLEAN = re.compile(rb"""["']?(false|\$\w+|\$\{\w+(:?-false)?\})["']?""")
_NEXT_READS_STATUS = re.compile(
    rb"[ \t]*+(?:;|#.*+|\n)(?:\s|#.*+)*+[^;\n|&']*?\$\{?(?:\?|PIPESTATUS)"
)
_JUMPS = (b"exit", b"return", b"break", b"continue", b"exec")
_TESTS = (b"test", b"[", b"[[", b"((")
_NAME = re.compile(rb"[A-Za-z_]\w*")
_STATUS = re.compile(rb"\$\{?\?")
_ROLES = {b"<(": b"reader", b">(": b"writer"}

_Mode = Literal["report", "return", "chained", "ignore"]
"""What a failure in a substitution does. `_ds_enter` in `strict_bash.bash` describes each."""
_Insertion = tuple[int, bytes]


class GuardedScript(NamedTuple):
    """A script with the checks inserted, and the bash functions that those call."""

    text: bytes
    library: bytes
    """The content of the file that the script sources, and that is run to supervise it."""


def guard(
    script: bytes, shell_flags: Sequence[str], library_path: bytes, outputs: Sequence[bytes]
) -> GuardedScript | None:
    """Return the script with checks added, or None if it needs none.

    `outputs` are the directories that hold the script's outputs. Any but the first is a workspace.
    """
    if not _MAY_NEED_GUARD.search(script):
        return None
    try:
        rewriter = _Rewriter(script, outputs)
        mode: _Mode = "report" if "-e" in shell_flags else "ignore"
        insertions = [*rewriter.insertions(mode), *rewriter.last_check(mode)]
    except RecursionError:
        raise ExecError("the script's commands are nested too deeply") from None
    if not rewriter.needs_supervisor:
        return None
    pieces, position = [b". %s; " % library_path], 0
    for offset, text in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += (script[position:offset], text)
        position = offset
    settings = (
        "{ _ds_traces=${-//[^x]/}; set +x; } 2>/dev/null\n"
        f"_ds_shell_flags=({shlex.join(shell_flags)})\n"
        f"_ds_outputs=({shlex.join(map(os.fsdecode, outputs))})\n"
        f"_ds_predicate={shlex.quote(_PREDICATE)}\n"
        f"_ds_catches_sigpipe={shlex.quote(_CATCHES_SIGPIPE)}\n"
        f"_ds_has_fifos={'1' if rewriter.makes_fifos else ''}\n"
    )
    return GuardedScript(b"".join([*pieces, script[position:]]), os.fsencode(settings) + _library())


@cache
def _library() -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "strict_bash.bash"), "rb") as file:
        return file.read()


def _quietly(commands: bytes) -> bytes:
    """Wrap commands so that `set -x` does not print them."""
    return b"{ %s; } 2>/dev/null" % commands


def _call(*words: bytes) -> bytes:
    """Return a call to one of the library's functions."""
    return b" ".join([b'"${_ds-:}"', *words])


class _Rewriter:
    """Finds what to insert into a script, or into the unescaped text between two backquotes."""

    def __init__(
        self, script: bytes, outputs: Sequence[bytes], outer: "_Rewriter | None" = None
    ) -> None:
        self.needs_supervisor = False
        self._script = script
        self._outputs = outputs
        self._is_in_backquotes = outer is not None
        self._scanner = Scanner(script)
        self._pipelines = parse(self._scanner.tokens)
        self._commands = list(walk(self._pipelines))
        self._functions: dict[bytes, Command] = dict(outer._functions) if outer else {}
        for command in self._commands:
            if command.keyword == b"function" and command.words:
                self._functions[command.words[0].text] = command
        self._last_offset = self._lines_before = 0
        self._untrapped: set[Pipeline] = set()
        """The pipelines in substitutions before `&&`, where bash runs no ERR trap."""
        self._after_documents: list[tuple[int, int]] = []
        """The spans from each here-document to the end of a substitution that contains it."""
        self._has_jobs = False
        self.first_line = 1
        self.makes_fifos = any(command.name == b"mkfifo" for command in self._commands)

    def insertions(self, mode: _Mode, *, in_substitution: bool = False) -> Iterator[_Insertion]:
        """Yield offsets with the text to insert there. Texts at one offset come in order."""
        self._require_closed_documents()
        for pipeline in self._pipelines:
            # An insertion into what bash takes for quoted text would change the result.
            if pipeline.end <= self._scanner.sure_until:
                yield from self._pipeline(pipeline, mode, in_substitution)

    def last_check(self, mode: _Mode) -> Iterator[_Insertion]:
        """Yield a line for the script's end, which looks at jobs that were never waited for."""
        end = len(self._script)
        is_whole = self._scanner.sure_until >= end and not self._script.endswith(b"\\")
        if self._has_jobs and mode != "ignore" and is_whole:
            yield end, b"\n\n" + _quietly(_call(b"end", b'"$?"'))

    def _require_closed_documents(self) -> None:
        for document in self._scanner.documents:
            if not document.is_closed and document.word.start < self._scanner.sure_until:
                delimiter = printable(os.fsdecode(document.delimiter))
                line = self._line(document.word.start)
                raise ExecError(
                    f"the here-document on line {line} of the script never ends",
                    f"put `{delimiter}` on a line of its own, with no space before or after it;"
                    " `<<-` allows tabs before it",
                )

    def _pipeline(
        self, pipeline: Pipeline, mode: _Mode, may_be_checked: bool
    ) -> Iterator[_Insertion]:
        commands = pipeline.commands
        if pipeline.is_tested:
            mode = "ignore"
        elif pipeline.is_chained and mode != "ignore":
            mode = "chained"
        before, after = self._around(pipeline, mode, may_be_checked)
        is_checked = may_be_checked and mode == "report" and not pipeline.ampersand
        if is_checked and not self._is_handled(pipeline):
            before = self._input_checks(pipeline) + before
        is_test = pipeline.is_chained and commands[-1].name in _TESTS
        inner_mode: _Mode = "ignore" if is_test else mode
        if before or after:
            yield pipeline.start, b"{ %s " % before
        is_alone = len(commands) == 1
        may_add_braces = is_checked and not is_alone and not self._follows_here_document(pipeline)
        for command in commands:
            # In braces, the command has an ERR trap of its own, which can look at its pipe.
            needs_braces = may_add_braces and _catches_sigpipe(command)
            if needs_braces:
                yield command.start, b"{ "
            yield from self._command(command, inner_mode, may_be_checked, is_alone=is_alone)
            if needs_braces:
                yield command.end, b"; }"
        if before or after:
            yield pipeline.end, b"%s; }" % after
        if pipeline.ampersand:
            self.needs_supervisor = self._has_jobs = True
            role = b"job" if self._may_write_output(pipeline) else b"''"
            check = b"''"
            if mode != "ignore" and not self._handles_any_job:
                check = b"y" if self._ends_with_answer([pipeline]) else b"n"
            yield pipeline.ampersand.end, b" %s;" % _quietly(_call(b"job", b'"$!"', role, check))

    def _around(self, pipeline: Pipeline, mode: _Mode, may_be_checked: bool) -> tuple[bytes, bytes]:
        """Return what to run before and after the pipeline, with the operators that join them."""
        commands, text = pipeline.commands, self._text(pipeline)
        if pipeline.ampersand:
            return b"", b""  # Braces would change which process `$!` is.
        if len(commands) == 1 and (errexit := _errexit_after(commands[0])) is not None:
            return b"", b" && " + _quietly(b"_ds_errexit=1" if errexit else b"_ds_errexit=")
        if len(commands) == 1 and (call := self._job_control(commands[0], mode)):
            return _keeping_status(call, text) + b";", b""
        before: list[bytes] = []
        after: list[bytes] = []
        if may_be_checked and mode != "ignore" and _needs_answers(pipeline, mode):
            may_answer = self._is_condition if pipeline.is_chained else self._may_answer
            answers = (b"y" if may_answer(command) else b"n" for command in commands)
            before.append(b"_ds_answers=" + b"".join(answers))
        follows_document = self._follows_here_document(pipeline)
        if _reads_statuses(text) or (follows_document and _STATUS.search(text)):
            return b"", b""
        may_fail = may_be_checked or any(command.substitutions for command in commands)
        if may_fail and mode != "ignore" and not follows_document and self._is_handled(pipeline):
            before.append(b"_ds_handled+=y")
            after.append(b"_ds_handled=${_ds_handled%y}")
        if self._can_await(pipeline) and not follows_document:
            before.append(_call(b"begin", b"%d" % pipeline.start))
            after.append(_call(b"await", b"%d" % pipeline.start))
        may_check_eval = mode == "report" and not (follows_document or self._is_in_backquotes)
        if may_check_eval and (code := _evaluated_code(pipeline)):
            self.needs_supervisor = True
            line = b"%d" % self._line(pipeline.start)
            before.append(_call(b"begin_eval", line, b'"$(trap -p ERR)"', code))
            after.append(_call(b"end_eval"))
        if after:
            restore = (b'(exit "${_ds_statuses[%d]}")' % index for index in range(len(commands)))
            after = [b'_ds_statuses=("${PIPESTATUS[@]}")', *after, b" | ".join(restore)]
        elif before and pipeline in self._untrapped and not follows_document:
            after.append(_call(b"check", b'"$?" "${PIPESTATUS[@]}"'))
        if not before:
            return b"", b""
        opening = _keeping_status(b"; ".join(before), text) + (b" &&" if follows_document else b";")
        return opening, b"; " + _quietly(b"; ".join(after)) if after else b""

    def _job_control(self, command: Command, mode: _Mode) -> bytes:
        """Return what to call before a command that waits for jobs or gives them up."""
        words = command.arguments[1:]
        arguments = [word.text for word in words if not word.text.startswith(b"-")]
        # A substitution must not run twice. With no ids, the call is about every job.
        is_repeatable = not any(word.substitutions for word in words)
        ids = arguments if is_repeatable else []
        options = {word.text for word in words} - set(arguments)
        if command.name == b"wait" and not options:
            is_checked = mode != "ignore" and is_repeatable
            return _call(b"wait" if is_checked else b"forget", *ids)
        if command.name == b"kill" and b"-0" not in options:
            return _call(b"forget", *ids)
        return _call(b"forget") if command.name in (b"pkill", b"killall", b"disown") else b""

    def _is_handled(self, pipeline: Pipeline) -> bool:
        """Return whether the next command reads the status, as in `cmd; if [ $? -ne 0 ]`."""
        if any(command.name in _JUMPS or command.body for command in pipeline.commands):
            return False
        return _NEXT_READS_STATUS.match(self._script, pipeline.end) is not None

    def _input_checks(self, pipeline: Pipeline) -> bytes:
        """Return commands that fail if a file after `<` is missing.

        Bash's own status for that is 1, which would look like the answer "no".
        """
        text = self._text(pipeline)
        if _STATUS.search(text) or _reads_statuses(text) or self._follows_here_document(pipeline):
            return b""
        paths = [
            path.text
            for command in pipeline.commands
            for operator, path in command.redirections
            if operator.text == b"<" and not path.substitutions and self._may_answer(command)
        ]
        return b"".join(
            b"%s || builtin true < %s; " % (_quietly(b"[[ -e %s ]]" % path), path)
            for path in paths
            if not re.search(rb"/dev/|\(|\n", path)
        )

    def _follows_here_document(self, pipeline: Pipeline) -> bool:
        """Return whether the pipeline follows a here-document in a substitution.

        Bash 5.2 loses a `;` there.
        """
        return any(start < pipeline.end <= end for start, end in self._after_documents)

    def _command(
        self, command: Command, mode: _Mode, may_be_checked: bool, *, is_alone: bool
    ) -> Iterator[_Insertion]:
        substitutions = command.substitutions
        is_assignment = not (command.name or command.redirections) and is_alone
        for substitution in substitutions:
            if is_assignment and len(substitutions) == 1 and substitution.opener not in _ROLES:
                # An assignment has the status of its substitution, and bash acts on that.
                yield from self._substitution(
                    substitution, "return" if mode == "report" else "ignore"
                )
            else:
                yield from self._substitution(substitution, mode)
        if command.keyword == b"function":
            may_be_checked = True
        for pipeline in command.body:
            yield from self._pipeline(pipeline, mode, may_be_checked)

    def _substitution(self, substitution: Substitution, mode: _Mode) -> Iterator[_Insertion]:
        text, role = self._text(substitution), _ROLES.get(substitution.opener, b"")
        line = self._line(substitution.start)
        if mode == "chained" and any(
            f.start < substitution.start < f.end for f in self._tested_functions
        ):
            mode = "report"  # Only bash can tell whether this call of the function is tested.
        if text.strip() and (role or mode != "ignore") and not _reads_statuses(text):
            self.needs_supervisor = True
            enter = _call(b"enter", b"%d" % line, mode.encode(), role).strip()
            yield substitution.start, _keeping_status(enter, text) + b"; "
        inner_mode: _Mode = "report" if mode == "return" else mode
        if substitution.opener == b"`":
            yield from self._backquotes(substitution, inner_mode, line)
            return
        pipelines = parse(substitution.tokens)
        yield from self._file_contents(pipelines, mode)
        for document in self._scanner.documents:
            if substitution.start <= document.word.start < substitution.end:
                self._after_documents.append((document.word.start, substitution.end))
        if mode == "chained" and b"PIPESTATUS" not in text:
            self._untrapped.update(pipeline for pipeline in pipelines if not pipeline.is_chained)
        for pipeline in pipelines:
            yield from self._pipeline(pipeline, inner_mode, True)
        yield from self._indirect_greps(pipelines, inner_mode)

    def _backquotes(
        self, substitution: Substitution, mode: _Mode, line: int
    ) -> Iterator[_Insertion]:
        escape = rb'\\[\\`$"]' if substitution.in_double_quotes else rb"\\[\\`$]"
        characters = list(re.finditer(escape + rb"|.", self._text(substitution), re.DOTALL))
        offsets = [substitution.start + match.start() for match in characters] + [substitution.end]
        inner = _Rewriter(b"".join(match[0][-1:] for match in characters), self._outputs, self)
        inner.first_line = line
        insertions = [
            *inner.insertions(mode, in_substitution=True),
            *inner._indirect_greps(inner._pipelines, mode),
        ]
        for offset, text in (*inner._file_contents(inner._pipelines, mode), *insertions):
            yield offsets[offset], text
        self.needs_supervisor |= inner.needs_supervisor

    def _file_contents(self, pipelines: list[Pipeline], mode: _Mode) -> Iterator[_Insertion]:
        """Keep `$(<file)` working, which is special only when nothing else is in it."""
        commands = [command for pipeline in pipelines for command in pipeline.commands]
        if mode == "ignore" or len(commands) != 1 or commands[0].words or commands[0].body:
            return
        if [operator.text for operator, _ in commands[0].redirections] in ([b"<"], [b"0<"]):
            yield commands[0].start, b"_ds_text=$("
            yield commands[0].end, b'); printf %s "$_ds_text"'

    def _indirect_greps(self, pipelines: list[Pipeline], mode: _Mode) -> Iterator[_Insertion]:
        """Keep `xargs` and `find` from failing because the `grep` that they run found nothing."""
        for pipeline in pipelines:
            is_status_used = pipeline.is_tested or pipeline.is_chained or self._is_handled(pipeline)
            if mode != "report" or is_status_used:
                continue
            for command in pipeline.commands:
                if match := _BEFORE_GREP.match(self._script, command.start, command.end):
                    yield match.end(), b'${_ds_allow_1+"${_ds_allow_1[@]}"} '

    def _is_condition(self, command: Command) -> bool:
        """Return whether status 1 means "no" before `&&`, as in `$paired && echo -p`."""
        if function := self._functions.get(command.name):
            inner = (b" ".join(w.text for w in c.arguments) for c in walk(function.body))
            if not {b"return 1", b"false"}.isdisjoint(inner):
                return True
        return self._may_answer(command) or _BOOLEAN.fullmatch(self._text(command)) is not None

    def _ends_with_answer(self, body: list[Pipeline], depth: int = 0) -> bool:
        """Return whether a job's last command may give status 1 as an answer, not a failure."""
        chain = [*body[-1:], *takewhile(lambda each: each.is_chained, reversed(body[:-1]))]
        for pipeline in chain:
            for command in pipeline.commands:
                inner = self._functions.get(command.name, command).body
                if inner and depth < 8:
                    if self._ends_with_answer(inner, depth + 1):
                        return True
                elif (self._is_condition if pipeline.is_chained else self._may_answer)(command):
                    return True
        return False

    def _may_answer(self, command: Command, calling: frozenset[bytes] = frozenset()) -> bool:
        """Return whether a command's status 1 means "no", as `grep`'s does, and is no failure.

        A failure inside a compound command has another status.
        """
        if command.name in self._functions.keys() - calling:
            return self._may_answer(self._functions[command.name], calling | {command.name})
        if not command.body:
            words = [command.keyword] if command.keyword else [w.text for w in command.arguments]
            return bool(re.match(_PREDICATE.encode(), b" ".join(words)))
        inner = list(walk(command.body))
        exits = [c.arguments[1:] for c in inner if c.name in (b"exit", b"return")]
        if any(word.text != b"0" for arguments in exits for word in arguments):
            return False
        return any(self._may_answer(each, calling) for each in inner if not each.body)

    def _can_await(self, pipeline: Pipeline) -> bool:
        """Return whether the pipeline has a `>(...)` that the next command should wait for."""
        commands = [command for command in pipeline.commands if command.name != b"exec"]
        if not any(s.opener == b">(" for command in commands for s in command.substitutions):
            return False
        # Waiting changes `$!`, and a script that goes on to use that waits for itself.
        return not re.match(rb"(?:[^&]|&&|[<>]&|&>)*?\$\{?!(?!\w)", self._script[pipeline.end :])

    def _may_write_output(self, job: Pipeline) -> bool:
        """Return whether a background job may write to one of the script's outputs."""
        commands = list(walk([job]))
        if self._mentions_output(self._text(job), self._output_names):
            return True
        called = [self._functions[each.name] for each in commands if each.name in self._functions]
        commands += [command for function in called for command in walk(function.body)]
        targets = [t.text for c in commands for op, t in c.redirections if op.text.endswith(b">")]
        is_relative = any(
            not re.match(rb"""["']?(/|\$\{?(tmp|TMPDIR|HOME)\b)""", t) for t in targets
        )
        return is_relative and self._works_in_output

    @cached_property
    def _tested_functions(self) -> set[Command]:
        """Return the functions that are somewhere called under `if` or `||`, directly or not."""
        pipelines = [*self._pipelines, *(p for command in self._commands for p in command.body)]
        unvisited = [pipeline for pipeline in pipelines if pipeline.is_tested]
        found: set[Command] = set()
        while unvisited:
            for command in walk([unvisited.pop()]):
                if (function := self._functions.get(command.name)) and function not in found:
                    found.add(function)
                    unvisited += function.body
        return found

    @cached_property
    def _handles_any_job(self) -> bool:
        """Return whether the script handles failed jobs itself, as in `wait -n || failed=1`."""
        pipelines = [*self._pipelines, *(p for command in self._commands for p in command.body)]
        return any(
            self._text(pipeline).startswith(b"wait -n")
            and (pipeline.is_tested or pipeline.is_chained)
            for pipeline in pipelines
        )

    @cached_property
    def _works_in_output(self) -> bool:
        """Return whether the script's working directory may be one of its outputs."""
        moves = (self._text(c) for c in self._commands if c.name in (b"cd", b"pushd"))
        names = self._output_names
        return len(self._outputs) > 1 or any(self._mentions_output(move, names) for move in moves)

    @cached_property
    def _output_names(self) -> set[bytes]:
        """Return the names of the variables and functions that lead to an output's path."""
        definitions = [(name, self._text(function)) for name, function in self._functions.items()]
        words = (word.text for command in self._commands for word in command.words)
        definitions += [(match[1], word) for word in words if (match := ASSIGNMENT.match(word))]
        names: set[bytes] = set()
        while True:
            found = {name for name, text in definitions if self._mentions_output(text, names)}
            if found <= names:
                return names
            names |= found

    def _mentions_output(self, text: bytes, names: set[bytes]) -> bool:
        variables = re.findall(rb"\$\{?(\w+)", text)
        functions = self._functions.keys() & _NAME.findall(text)
        return self._outputs[0] + b"/" in text or not names.isdisjoint((*variables, *functions))

    def _text(self, part: Pipeline | Command | Substitution) -> bytes:
        return self._script[part.start : part.end]

    def _line(self, offset: int) -> int:
        """Return an offset's line number, counting from the last offset, which is usually near."""
        low, high = sorted((self._last_offset, offset))
        lines = self._script.count(b"\n", low, high)
        self._lines_before += lines if offset > self._last_offset else -lines
        self._last_offset = offset
        return self.first_line + self._lines_before


def _needs_answers(pipeline: Pipeline, mode: _Mode) -> bool:
    """Return whether the traps must be told which of the pipeline's commands may answer "no"."""
    first = pipeline.commands[0]
    if first.name in (b"exit", b"return"):
        return first.name == b"exit" and len(first.arguments) > 1
    return mode == "chained" or len(pipeline.commands) > 1 or first.keyword == b"("


def _evaluated_code(pipeline: Pipeline) -> bytes:
    """Return a one-line word that expands to the code of a pipeline's leading `eval`, if any.

    Code that a program prints, as in `eval "$(conda shell.bash hook)"`, is left out. A subshell
    keeps the errors and side effects of this extra expansion from the script.
    """
    command = pipeline.commands[0]
    words = command.arguments[1:] if command.name == b"eval" else []
    if not words or any(word.substitutions for word in words):
        return b""
    return b'"$(printf "%%s " %s)"' % b" ".join(word.text for word in words).replace(b"\n", b";")


def _catches_sigpipe(command: Command) -> bool:
    words = b" ".join(word.text for word in command.arguments)
    return not command.keyword and re.match(_CATCHES_SIGPIPE.encode(), words) is not None


def _reads_statuses(commands: bytes) -> bool:
    """Return whether commands start by reading PIPESTATUS or `$_`, which an insertion resets."""
    return bool(re.match(rb"[^|;&\n'\\]*?\$\{?(PIPESTATUS|_\b)", commands))


def _keeping_status(commands: bytes, following: bytes) -> bytes:
    """Return the commands, written so that `$?` is the same after them if it is then read."""
    if not _STATUS.search(following):
        return _quietly(commands)
    return _quietly(b'_ds_statuses=$?; %s; (exit "$_ds_statuses") && :' % commands)


def _errexit_after(command: Command) -> bool | None:
    """Return whether `-e` is on after this command, or None if it does not change that."""
    if command.name != b"set":
        return None
    words = b" ".join(word.text for word in command.arguments).partition(b" -- ")[0]
    signs = re.findall(rb" ([-+])(?:[a-zA-Z]*e|[a-zA-Z]*o errexit)", words)
    return signs[-1] == b"-" if signs else None
