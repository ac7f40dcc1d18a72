"""An exec's parameters, other than its image. The checker has checked their types."""

import re
from itertools import pairwise

from msgspec.structs import replace

from ...core.errors import RunError
from ...model.artifacts import Dir, path_segments
from ...model.execs import ExecSpec, Resources
from ..syntax.lexer import decode_text
from .printing import show_scalar
from .values import Value

MAX_TIMEOUT_SECONDS = 10**9

# Linux refuses to start a program with much more than these.
MAX_VARIABLE_BYTES = 127 << 10
MAX_ENV_BYTES = 1 << 20

_SERIAL_ENV = {b"REANA_WORKFLOW_UUID": b"00000000-0000-0000-0000-000000000000"}
"""A fixed id for REANA steps. One that changed with each run would defeat the cache."""
_VARIABLE = re.compile(rb"[A-Za-z_][A-Za-z0-9_]*")
_RESERVED_PATHS = ("/arg", "/return", "/tmp", "/.dataspace", "/proc", "/sys", "/dev")


def with_options(spec: ExecSpec, options: dict[str, Value]) -> ExecSpec:
    """Return the spec with these parameters applied, or raise RunError if one is invalid."""
    env = options.get("env", {})
    is_effect = options.get("effect", False)
    secrets = sorted(set(options.get("secrets", ())))
    for name in (*env, *secrets):
        _check_variable(name, env.get(name, b""), is_twice=name in env and name in secrets)
    sizes = [len(name) + len(value) for name, value in env.items()]
    if sum(sizes) > MAX_ENV_BYTES or max(sizes, default=0) > MAX_VARIABLE_BYTES:
        remedy = "pass so much text as a file, made with `files.Create`"
        raise RunError("`env` is too large to give to a program", remedy)
    cpu, mem, disk = (max(0, min(options.get(name, 0), 1 << 62)) for name in ("cpu", "mem", "disk"))
    if options.get("serial"):
        spec = replace(spec, shell_flags=(), login=False)
        env = _SERIAL_ENV | env
    if "workspace" in options:
        spec = _with_workspace(spec, options)
    return replace(
        spec,
        env=tuple(sorted((bytes(name), bytes(value)) for name, value in env.items())),
        secrets=tuple(name.decode() for name in secrets),
        resources=Resources(float(cpu or 1), mem, disk),
        timeout=_timeout(options["timeout"]) if "timeout" in options else None,
        mounts=_mounts(options["mounts"]) if "mounts" in options else (),
        effect=is_effect,
        deterministic=not (options.get("nondeterministic") or is_effect),
    )


def _with_workspace(spec: ExecSpec, options: dict[str, Value]) -> ExecSpec:
    roots = sorted({_mount_point(b"/" + name)[1:] for name in options.get("roots", ())})
    taken = {_mount_point(path).split("/")[1] for path in options.get("mounts", ())}
    if any("/" in name or name in taken for name in roots) or "work" in {*roots, *taken}:
        cause = "`roots` are names with no slash, and neither they nor `mounts` can overlap `/work`"
        raise RunError(f"{cause} or each other")
    workdir = decode_text(b"/".join(path_segments(options.get("workdir", b""))))
    given = options["workspace"]
    return replace(
        spec, workspace=given, attributes=given.attributes, roots=tuple(roots), workdir=workdir
    )


def _check_variable(name: bytes, value: bytes, *, is_twice: bool) -> None:
    if not _VARIABLE.fullmatch(name):
        remedy = "use letters, digits and `_`, and do not start with a digit"
        raise RunError(f"{show_scalar(name)} cannot name a variable", remedy)
    if b"\0" in value:
        raise RunError(f"the variable {show_scalar(name)} cannot hold a NUL byte")
    if is_twice:
        raise RunError(f"the variable {show_scalar(name)} is in both `env` and `secrets`")


def _timeout(seconds: float) -> float:
    if not seconds > 0:
        raise RunError("a `timeout` is more than 0 seconds", "leave it out for no limit")
    return float(min(seconds, MAX_TIMEOUT_SECONDS))


def _mounts(given: dict[bytes, Dir]) -> tuple[tuple[str, Dir], ...]:
    mounts = [(_mount_point(path), mounted) for path, mounted in given.items()]
    mounts.sort(key=lambda mount: mount[0].split("/"))
    for (outer, _), (inner, _) in pairwise(mounts):
        if f"{inner}/".startswith(f"{outer}/"):
            remedy = "put one dir inside the other, and mount that"
            raise RunError(f"the mounts at `{outer}` and `{inner}` overlap", remedy)
    return tuple(mounts)


def _mount_point(path: bytes) -> str:
    """Return the normalised path, or raise RunError if nothing can be mounted there."""
    text = decode_text(path)
    segments = [segment for segment in text.split("/") if segment not in ("", ".")]
    if not (text.startswith("/") and segments and text.isprintable()) or ".." in segments:
        remedy = "give an absolute path with no `..`, such as `/data`"
        raise RunError(f"a dir cannot be mounted at {show_scalar(path)}", remedy)
    if f"/{segments[0]}" in _RESERVED_PATHS:
        cause = f"a dir cannot be mounted at `{text}`"
        raise RunError(cause, f"every container has its own {', '.join(_RESERVED_PATHS)}")
    return "/" + "/".join(segments)
