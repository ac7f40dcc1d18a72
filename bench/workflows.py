"""Workloads of many execs: a fan-out with a merge, a chain, and a single step."""

import contextlib
import json
import os
import sqlite3
import sys
import time

from harness import DVC_INIT, kib_of_text


def define_workflow(b, shape, tasks):
    """Write the peer's workflow for (inputs, output, command) tasks; return how to run it."""
    tasks = [(ins, out, f"{cmd} > {out}; echo >> @TALLY@") for ins, out, cmd in tasks]
    (b.dir / "out").mkdir()
    if b.tool == "dataspace":
        b.template(f"{shape}.rf")
        return ["dataspace", "run", f"{shape}.rf", "-j", "2", "-o", "result.txt"]
    if b.tool == "snakemake":
        b.template(f"{shape}.smk", "Snakefile")
        flags = "-c2 --quiet all --scheduler greedy --max-jobs-per-timespan 100000/0s"
        return ["snakemake", *flags.split(), "--scheduler-subsample", "16"]
    if b.tool == "redun":
        b.template("redun_flow.py")
        b.template("redun.ini", ".redun/redun.ini")
        b.prepare("redun init")
        with contextlib.closing(sqlite3.connect(b.dir / ".redun" / "redun.db")) as db:
            db.execute("PRAGMA journal_mode=WAL")
        return ["redun", "--log-level", "ERROR", "run", "redun_flow.py", shape]
    if b.tool == "dvc":
        stages = {
            f"s{i}": {"cmd": cmd, "deps": ins if len(ins) == 1 else ["out"], "outs": [out]}
            for i, (ins, out, cmd) in enumerate(tasks)
        }
        b.write("dvc.yaml", json.dumps({"stages": stages}, indent=1))
        b.prepare(DVC_INIT)
        return ["dvc", "repro", "-q"]
    if b.tool == "cwltool":
        define_cwl(b, shape, [{"class": "File", "path": ins[0]} for ins, _, _ in tasks])
        flags = "--quiet --no-container --cachedir cache --fast-parser"
        parallel = ["--parallel"] if shape == "fanout" and b.peer != "cwltool-serial" else []
        return ["cwltool", *flags.split(), *parallel, "flow.cwl", "job.json"]
    if b.tool == "ninja":
        builds = (f"build {out}: sh {' '.join(ins)}\n  cmd = {cmd}\n" for ins, out, cmd in tasks)
        b.write("build.ninja", "rule sh\n  command = $cmd\n" + "".join(builds))
        return ["ninja", "-j2", "--quiet"]
    b.write("commands", "".join(f"{cmd}\0" for _, _, cmd in tasks[:-1]))
    b.write("last", tasks[-1][2])
    return f"xargs -0 -r -n1 -P{2 if shape == 'fanout' else 1} bash -c < commands && bash last"


def define_cwl(b, shape, files):
    if shape == "fanout":
        b.template("fanout.cwl", "flow.cwl")
        b.write("job.json", json.dumps({"sources": files[:-1]}))
        return
    b.template("append.cwl")
    steps = {
        f"s{i}": {
            "run": "append.cwl",
            "in": {"previous": f"s{i - 1}/result" if i > 1 else "seed", "line": {"default": i}},
            "out": ["result"],
        }
        for i in range(1, b.n + 1)
    }
    outputs = {"result": {"type": "File", "outputSource": f"s{b.n}/result"}}
    flow = {"cwlVersion": "v1.2", "class": "Workflow", "inputs": {"seed": "File"}}
    b.write("flow.cwl", json.dumps(flow | {"outputs": outputs, "steps": steps}))
    b.write("job.json", json.dumps({"seed": files[0]}))


def run_workflow(b, shape, inputs, tasks, expected, edits):
    command = None

    def run(edit=None):
        if edit:
            time.sleep(0.05)  # step past the file system's timestamp granularity
            edit()
        b.tally.write_text("")
        sample = b.time(command) | {"tasks": b.tally.stat().st_size}
        if "wall_s" in sample:
            sample["correct"] = (b.dir / "result.txt").read_text() == expected()
        return sample

    def start_afresh():
        nonlocal command
        b.reset()
        for name, text in inputs.items():
            b.write(name, text)
        command = define_workflow(b, shape, tasks)

    if b.measure("cold", lambda: run(start_afresh)) and b.tool != "xargs":
        for step, edit in {"no-op": None, **edits}.items():
            if not b.measure(step, lambda edit=edit: run(edit)):
                break


def fanout(b):
    inputs = {f"in/{i:05d}.txt": kib_of_text(i) for i in range(b.n)}
    tasks = [([name], f"out/{name[3:]}", f"tr a-z A-Z < {name}") for name in inputs]
    tasks.append(([out for _, out, _ in tasks], "result.txt", "cat out/*.txt"))

    def change_one():
        name = f"in/{b.n // 2:05d}.txt"
        inputs[name] = kib_of_text(time.time_ns())
        b.write(name, inputs[name])

    def touch_all():
        for name in inputs:
            os.utime(b.dir / name)

    edits = {"one-changed": change_one, "touch-all": touch_all}
    run_workflow(b, "fanout", inputs, tasks, lambda: "".join(inputs.values()).upper(), edits)


def chain(b):
    files = ["seed.txt", *(f"out/{i}.txt" for i in range(1, b.n)), "result.txt"]
    tasks = [([files[i]], files[i + 1], f"(cat {files[i]}; echo {i + 1})") for i in range(b.n)]
    expected = "".join(f"{i}\n" for i in range(b.n + 1))
    run_workflow(b, "chain", {"seed.txt": "0\n"}, tasks, lambda: expected, {})


def hello(b):
    if b.tool == "python":
        b.measure("no-op", lambda: b.time([sys.executable, "-c", "pass"]))
    else:
        chain(b)
