"""Parses the commands that also take their target's params as flags.

After the target, `-name` or `--name` sets the module's param if the module declares one, and is
otherwise the command's own option. So the module is loaded first, and click then parses the rest.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from dataspace_evaluator.core.diagnostics import did_you_mean, first_few
from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.language.eval.flags import next_value, read_flags
from dataspace_evaluator.language.eval.values import Value
from dataspace_evaluator.language.types.modules import Param

from ..backends.protocol import Backend
from ..evaluation.targets import Program, load_program, parse_target
from .interface_text import usage
from .output import emit, notify

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def _open_target(backend: Backend, text: str) -> Program:
    return load_program(backend.stores, parse_target(text))


class ModuleCommand(click.Command):
    """A command whose last argument is a target, which flags for its params may follow.

    The callback receives `program` instead of that argument, and `params`.
    """

    def __init__(
        self,
        *args: Any,
        open: Callable[[Backend, str], Program | str] = _open_target,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._open = open

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-PARAM VALUE]..."]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {
            spelling: param
            for param in self.get_params(ctx)
            if isinstance(param, click.Option)
            for spelling in (*param.opts, *param.secondary_opts)
        }
        try:
            end = self._target_end(args, options)
        except UsageError:
            if not ctx.resilient_parsing:
                raise
            end = None
        if end is None:
            return super().parse_args(ctx, args)
        if ctx.resilient_parsing:  # The shell is completing, and there is no backend.
            ctx.meta["target"] = args[end - 1]
            return super().parse_args(ctx, args)
        program = self._open(ctx.obj, args[end - 1])
        declared = {} if isinstance(program, str) else program.loaded.interface.params
        params, own = _split(iter(args[end:]), declared, options)
        for name in params.keys() & {spelling.lstrip("-") for spelling in options}:
            notify(f"note: -{name} sets the param `{name}`; the option goes before the target")
        if declared and {"-h", "--help"}.intersection(own):
            emit(usage(declared))
            ctx.exit()
        rest = super().parse_args(ctx, [*own, *args[:end]])
        ctx.params |= {"program": program, "params": params}
        return rest

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from .completion import params_of

        target = ctx.meta.get("target") if incomplete.startswith("-") else None
        own = super().shell_complete(ctx, incomplete)
        return params_of(target, incomplete) + own if target else own

    def _target_end(self, args: list[str], options: Mapping[str, click.Option]) -> int | None:
        """Return the index after the target, or None if there is none or `-h` comes first."""
        arguments_left = sum(isinstance(param, click.Argument) for param in self.params)
        words = enumerate(args, 1)
        for end, word in words:
            if word in ("-h", "--help"):
                break
            if word == "-" or not word.startswith("-"):
                arguments_left -= 1
                if not arguments_left:
                    return end
            elif word in options:
                if not options[word].is_flag:
                    next(words, None)
            elif not re.fullmatch(r"--(.*=.*)?|-j\d+", word):
                remedy = did_you_mean(word, options, "a module's params come after it")
                raise UsageError(f"there is no option {word}", remedy)
        return None


def _split(
    words: Iterator[str], declared: Mapping[str, Param], options: Mapping[str, click.Option]
) -> tuple[dict[str, Value], list[str]]:
    """Split the words into the params' values and the command's own options, spelled for click."""
    spellings = {spelling.lstrip("-"): spelling for spelling in options}
    params: dict[str, Value] = {}
    own: list[str] = []
    for word, name, text in read_flags(words, declared, params):
        if re.fullmatch(r"j\d+", name):
            name, text = "j", name[1:]
        if name in spellings:
            takes_value = not options[spellings[name]].is_flag
            if text is not None and not takes_value:
                raise UsageError(f"{spellings[name]} takes no value")
            own.append(spellings[name])
            if takes_value:
                own.append(next_value(words, word) if text is None else text)
        else:
            flags = [f"-{name}" for name in sorted(declared)]
            listed = f"the params are {first_few(flags, 20)}" if flags else "see `--help`"
            remedy = did_you_mean(f"-{name}", [*flags, *options], listed)
            raise UsageError(f"there is no param or option {word.partition('=')[0]}", remedy)
    return params, own
