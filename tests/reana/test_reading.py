"""YAML as people type it works, and what is wrong with it is pointed at."""

from contextlib import suppress
from string import Template

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dataspace_bundler.importers.reana.parse import read_workflow
from dataspace_bundler.importers.reana.translate import write_module
from dataspace_evaluator.core.diagnostics import SourceText
from dataspace_evaluator.core.errors import CheckError
from dataspace_evaluator.language.eval.delayed import Delayed
from dataspace_evaluator.language.eval.interpreter import Interpreter
from dataspace_evaluator.language.stdlib.registry import load_system_module
from dataspace_evaluator.language.types.checker import check
from dataspace_evaluator.language.types.modules import Loaded
from dataspace_evaluator.model.execs import ON_HOST
from support import write

STEPS = "workflow:\n  type: serial\n  specification:\n    steps:\n"
ONE = STEPS + "    - environment: host\n      commands:\n      - touch a\n"
N = "inputs: {parameters: {n: 1, n-2: 2}}"
IMAGES = "environments: [{type: docker, image: a/x:1}, {type: docker, image: b/x}]\nworkflow:\n  type: serial\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        (ONE.replace("touch a", "echo $$a $HOME"), "7:18", "write `$$HOME`"),
        (
            ONE.replace("touch a", "|\n        a\n        b ${x}"),
            "9:11",
            "the parameter `${x}` is not defined",
        ),
        (ONE.replace("touch a", "echo $(date)"), "7:14", "write `$$`"),
        (ONE.replace("touch a", "a ${inputs.parameters.n}") + N, "7:11", "hint: write `${n}`"),
        (ONE.replace("touch a", "a ${n-2}") + N, "7:11", "write `${n_2}`, and declare it so"),
        (ONE + f"inputs: {{files: [{'a/' * 400_000}]}}", "8:18", "at most 4,095 characters"),
        (ONE.replace("touch a", r'"\U00110000"'), "7:12", "this is not YAML"),
        (ONE.replace("touch a", r'"\Uffffffff"'), "7:12", "this is not YAML"),
        (ONE + r'inputs: {parameters: {x: "\ud800"}}', "8:26", "a character that no text can"),
        (ONE.replace("touch a", "echo a: b"), "7:9", "put it in quotes"),
        (ONE.replace("      - touch", "\t- touch"), "7:1", "spaces, not tabs"),
        (ONE.replace("touch a", '"touch a'), "7:9", "this is not YAML"),
        (ONE.replace("commands", "comands"), "5:7", "is `comands` meant for it?"),
        (
            ONE.replace("serial", "snakemake"),
            "2:9",
            "the workflow type `snakemake` is not supported",
        ),
        (ONE + "      kubernetes_memory_limit: 2 GB", "8:32", "`512Mi` or `2G`"),
        (ONE + "inputs: {options: {TARGET: nope}}", "8:28", "there is no step `nope`"),
        (ONE + "inputs: {options: {target: x}}", "8:20", "did you mean `TARGET`?"),
        (ONE + "inputs: {files: [../x]}", "8:18", "has no `..`"),
        (ONE + "inputs: {files: [a, ./a]}", "8:21", "listed twice"),
        (ONE + "inputs: {files: [d/a], directories: [d]}", "8:18", "is inside `d`"),
        (ONE + "inputs: {directories: [reana.yaml]}", "8:24", "is a file"),
        (
            ONE + "inputs: {parameters: {x: !!python/name:os.system ''}}",
            "8:26",
            "not a value that YAML knows",
        ),
        (ONE + "---\na: b", "9:1", "a second document"),
        (
            STEPS
            + "    - {name: a, environment: i, commands: a}\n    - {name: b, environment: i, commands: b}\ninputs: {options: {FROM: b, TARGET: a}}",
            "7:26",
            "after `TARGET`",
        ),
        (IMAGES + "  commands: [a]", "4:3", "need one image"),
        (IMAGES + "  steps: [{environment: x, commands: [a]}]", "4:25", "`a/x:1` or `b/x`"),
        (IMAGES + "  steps: [{environment: y, commands: [a]}]", "4:25", "no environment `y`"),
        (BOMB + ONE, "7:5", "too large"),
        (MERGES + ONE, "7:14", "too large"),
        ("a: &a [*a]\n" + ONE, "1:8", "too large"),
        ("[" * 100_000, "1:51", "too deeply nested"),
        (ONE.encode("utf-16"), "1:1", "save the file as UTF-8"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_mistake_is_pointed_at(cli, text, place, message):
    write({"reana.yaml": text})
    said = cli.fails("check", "reana.yaml")
    assert (said.partition(": ")[0], message in said) == (f"reana.yaml:{place}", True), said


def test_yaml_as_people_type_it(cli):
    text = """\ufeff---
version: 0.9
inputs:
  files:
  parameters:
    on: yes  # Whether.
    mode: 010
    when: 2024-01-31
workflow:
  type: "serial"
  resources: {cvmfs: [a]}
  specification:
    steps:
      - &first
        name: 1
        environment: 'host'
        kerberos: true
        commands:
          - true
          - >
            echo $on
            $mode $when >> log
      - <<: *first
        name: Ünï code
        htcondor_max_runtime: espresso
        comment: x
      - {environment: host, commands: echo last >> log}
---
"""
    write({"reana.yaml": text.replace("\n", "\r\n")})
    outcome = cli("run", "reana.yaml:Main/log", "-o", "-")
    assert outcome.out == "True 8 2024-01-31\n" * 2 + "last\n"
    assert (
        "for a REANA site, and are ignored: `cvmfs`, `kerberos`, `htcondor_max_runtime`"
        in outcome.err
    )
    assert outcome.err.count("warning") == 2
    assert "val on bool = true\n    Whether." in cli.ok("doc", "reana.yaml")
    assert cli.ok("run", "reana.yaml:Steps/Ünï code/log", "-o", "-").count("True") == 2


def test_comments_are_docs(cli):
    opening = "version: 0.9.4\n\n# --------\n# Counts.\n# --------\n\n"
    parameters = "    # How\n    # many.\n    n: 1\n    # m: 3\n    m: 2\n"
    write({"reana.yaml": f"{opening}inputs:\n  parameters:\n{parameters}{ONE}"})
    assert cli.ok("convert").startswith(
        "// Counts.\n\n// How\n// many.\nparam n = 1\nparam m = 2\n"
    )


@pytest.mark.parametrize("command", ["a", "a $flag"])
def test_a_converted_module_has_no_warning(cli, command):
    write({"reana.yaml": ONE.replace("touch a", command) + "inputs: {parameters: {flag: true}}"})
    write({"m.rf": cli.ok("convert")})
    assert "serial" not in cli("check", "m.rf").err


@pytest.mark.slow
def test_many_steps_of_one_name_and_many_images():
    images = "".join(f"- {{image: a/i{n}}}\n" for n in range(3000))
    steps = "  - &s {name: a, environment: i7, commands: a}\n" + "  - *s\n" * 9999
    text = f"environments:\n{images}workflow:\n  type: serial\n  steps:\n{steps}"
    module = write_module(read_workflow(SourceText("reana.yaml", text)), "reana.yaml").text
    assert (module.count('"a/i7"'), "val a_9999 = " in module) == (10_000, True)


def test_steps_may_be_in_a_file_of_their_own(cli):
    write(
        {
            "reana.yaml": "workflow: {type: serial, file: w.json}",
            "w.json": '{\n\t"steps": [{"environment": "host", "commands": ["echo 1 > a"]}]}',
        }
    )
    assert cli.ok("run", "reana.yaml:Main/a", "-o", "-") == "1"


def script_of(text):
    """Return the script of the last command, without running any exec."""
    module = check(
        write_module(read_workflow(SourceText("reana.yaml", text)), "reana.yaml"),
        load_system_module,
    )
    node = Interpreter(print).run(Loaded(module, module.interface), {})["Workspace"]
    if isinstance(image := node.operands[0], Delayed):
        image.value = ON_HOST
    return node.resume().operands[0].spec.script[0].decode()


NAMES = st.sampled_from(
    ["a", "file", "_x", "serial", "quote", "len", "MiB", "workspace", "file_", "Steps"]
)
VALUES = st.booleans() | st.integers() | st.floats() | st.text('a"{}$\n\\', max_size=4) | st.none()


@given(st.dictionaries(NAMES, VALUES, min_size=1, max_size=4), st.data())
def test_a_script_is_what_pythons_template_makes_of_the_command(parameters, data):
    pieces = st.sampled_from(
        ['"', "{", "}", "$$", "\r", "\n", "\\", "é ", *(f"${{{name}}}" for name in parameters)]
    )
    command = "x" + "".join(data.draw(st.lists(pieces, max_size=8))) + "x"
    step = {
        "name": data.draw(NAMES),
        "environment": "host",
        "commands": [command],
        "kubernetes_memory_limit": "1Mi",
    }
    text = yaml.safe_dump(
        {
            "inputs": {"parameters": parameters},
            "workflow": {"type": "serial", "specification": {"steps": [step]}},
        }
    )
    assert (
        script_of(text)
        == f"\n{Template(command).substitute(yaml.safe_load(text)['inputs']['parameters'])}\n"
    )


WORDS = "workflow type serial specification steps commands environment environments image inputs files parameters options TARGET outputs name $x file".split()
TREES = st.recursive(
    st.sampled_from([*WORDS, 1, None, ""]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from([*WORDS, 1]), inner, max_size=3)
    ),
)


@given(st.data())
def test_a_value_of_any_shape_in_any_place_is_a_module_or_a_message(data):
    spec = place = yaml.safe_load(
        ONE + "inputs: {files: [a], parameters: {x: 1}, options: {}}\noutputs: {files: [a]}"
    )
    while True:
        key = data.draw(
            st.sampled_from([*place, "code", "environments"] if isinstance(place, dict) else [0])
        )
        inner = place.get(key) if isinstance(place, dict) else place[key]
        if not isinstance(inner, dict | list) or data.draw(st.integers(0, 3)) == 0:
            break
        place = inner
    place[key], workflow = data.draw(TREES), None
    with suppress(CheckError):
        workflow = read_workflow(SourceText("reana.yaml", yaml.safe_dump(spec, sort_keys=False)))
    assert (
        not workflow
        or "Main"
        in check(write_module(workflow, "reana.yaml"), load_system_module).interface.exports.fields
    )
