"""A runtime that the product has never heard of. It runs bash here, and names its image in TOY."""

import os
import subprocess

from dataspace_evaluator.model.execs import Image, RuntimeInfo
from dataspace_evaluator.runtimes.protocol import Runtime
from dataspace_evaluator.sandbox.exit_status import Exit

TOY = RuntimeInfo(name="toy", runs_images=True)
REGISTRY_LINE = {TOY: "support.toy_runtime:ToyRuntime"}


class ToyRuntime(Runtime):
    def resolve(self, name, frozen, grantees):
        return frozen or Image(name, f"toy {name}")

    def fingerprint(self, spec):
        return (("toy version", os.environ.get("TOY_VERSION", "1")),)

    def run(self, sandbox, variables, memory_limit, script_log, monitor):
        args = [*sandbox.supervisor_args, *sandbox.spec.shell_flags, sandbox.script_path]
        done = _bash(sandbox, variables, args, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        script_log.write(done.stdout)
        return Exit(done.returncode)

    def shell(self, sandbox, variables, args):
        return _bash(sandbox, variables, args).returncode


def _bash(sandbox, variables, args, **options):
    sandbox.prepare(may_overlay=False)
    own = {b"PATH": os.environb[b"PATH"], b"TOY": sandbox.spec.environment.name.encode()}
    env = own | sandbox.variables() | variables
    return subprocess.run(["bash", *args], cwd=sandbox.working_directory, env=env, **options)
