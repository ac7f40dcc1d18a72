"""A run performs each effect once, even if it has to evaluate its program again."""

import os
from pathlib import Path

import pytest

from support import write
from support.engine import with_drawn_collected

COPY = 'make("$/files").Copy(Kept, "localfile://loaded")'


@pytest.mark.parametrize("effect", ['load(":", Kept)', COPY])
@pytest.mark.parametrize("form", ['(sh(":", drawn), %s)', '%s ~> sh(":", drawn)', "(%s, drawn)"])
def test_an_effect_waits_for_the_rebuilds_that_the_run_will_need(cli, effect, form):
    with_drawn_collected(cli, form % effect)
    assert cli("run", "main.rf", "-j", 2).err.count("came out different") == 1
    assert Path("loaded").read_text() == cli.ok("run", "main.rf:Kept", "-o", "-") + "\n"


@pytest.mark.parametrize("effect", ['load(":", Kept)', COPY])
def test_a_run_fails_rather_than_repeat_an_effect_with_new_inputs(cli, effect):
    with_drawn_collected(cli, f'if {effect} ~> true {{ sh(":", drawn) }} else {{ Kept }}')
    before = cli.ok("run", "main.rf:Kept", "-o", "-")
    assert "inputs that have since come out different" in cli.fails("run", "main.rf")
    assert Path("loaded").read_text() == before + "\n"
    cli.ok("run", "main.rf")
    after = Path("loaded").read_text().splitlines()[-1]
    assert before != after == cli.ok("run", "main.rf:Kept", "-o", "-")


def test_effects_with_the_same_inputs_are_not_repeated_when_the_run_starts_over(cli):
    note = 'file("note")'
    effects = f'load(":", {note}) ~> make("$/files").Copy({note}, "localfile://copy")'
    with_drawn_collected(cli, f'if {effects} ~> true {{ sh("rm copy", drawn) }} else {{ Kept }}')
    write({"note": "once\n"})
    assert "came out different" in cli("run", "main.rf").err
    assert (Path("loaded").read_text(), os.path.exists("copy")) == ("once\n", False)


def test_a_program_may_ask_for_one_copy_twice(cli):
    copies = " ~> ".join(f'make("$/files").Copy(file("{n}"), "localfile://copy")' for n in "aba")
    write({"a": "a", "b": "b", "main.rf": f"val Main = {copies}"})
    cli.ok("run", "main.rf")
    assert Path("copy").read_text() == "a"
