import pytest

from dataspace.util.error_boundary import guarded
from dataspace_evaluator.core.errors import CheckError, RunError
from dataspace_evaluator.engine.graph import Graph
from dataspace_evaluator.language.eval.delayed import Delayed
from dataspace_evaluator.language.eval.effects import Identify
from dataspace_evaluator.language.eval.forcing import complete
from dataspace_evaluator.language.eval.interpreter import Interpreter
from dataspace_evaluator.language.eval.printing import show
from dataspace_evaluator.language.eval.values import Site
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.syntax.lexer import decode_source, encode_text
from dataspace_evaluator.language.types.checker import check
from dataspace_evaluator.language.types.modules import Loaded


class Language:
    """The checker and interpreter on the text of one module, with no store and no execs."""

    @guarded
    def check(self, text):
        return check(decode_source("m.rf", encode_text(text)), load_system_module)

    def rejects(self, text):
        """The diagnostics of a module that must not check."""
        with pytest.raises(CheckError) as caught:
            self.check(text)
        return caught.value.diagnostics

    def type(self, text):
        return self.check(text).interface.exports.fields["Main"]

    @guarded
    def evaluate(self, text, **params):
        """`Main` and its type."""
        module = self.check(text)
        type = module.interface.exports.fields["Main"]
        exports = Interpreter(print).run(Loaded(module, module.interface), params)
        value = complete(Site(), exports["Main"], type)
        return _settled(value) if isinstance(value, Delayed) else value, type

    def prints(self, text):
        return show(*self.evaluate(text))

    def fails(self, text):
        """The diagnostic of a module that must check, and then fail."""
        with pytest.raises(RunError) as caught:
            self.evaluate(text)
        return caught.value.diagnostics[0]


def _settled(value):
    def abort(_, error):
        raise error

    graph = Graph(abort)
    graph.demand(value)
    while effects := graph.advance():
        for effect in effects:
            assert isinstance(effect, Identify), "use `cli` for a program that touches the world"
            graph.settle(effect, True)
    return value.value


@pytest.fixture(scope="session")
def language():
    return Language()
