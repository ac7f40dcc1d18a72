"""The `Client` class. The package's functions are the methods of a default client."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from dataspace_evaluator.core.errors import UsageError
from dataspace_evaluator.runtimes.registry import DEFAULT_RUNTIME, runtime_names

from ..backends.protocol import Backend
from ..catalog.protocol import Version
from ..catalog.refs import parse_ref
from ..config.settings import read_settings
from ..evaluation.options import RunOptions
from ..evaluation.request import Request
from ..evaluation.targets import parse_target
from ..util.error_boundary import guarded
from .backends import backend_for
from .conversions import as_params
from .fetch import evaluate, fetch
from .jobs import Job
from .values import StrPath

if TYPE_CHECKING:
    from .handles import Handle


class Entry(NamedTuple):
    """A name in a listing, with the number and summary of its newest version."""

    name: str
    version: str
    summary: str


class Client:
    """Fetches and publishes data, on this machine or through a server.

    `url`, `token` and `home` default to the environment and `dataspace.toml`, which are read at
    each call.

    With a server, `here` computes on this machine instead. `trust` does the same, and also lets the
    server's modules do all that your own may. `cached_only` raises `NotCachedError` instead of
    running an exec. `runtime`, `jobs` and `allow_aws` mean the same as the command line's options.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        home: StrPath | None = None,
        *,
        here: bool = False,
        trust: bool = False,
        cached_only: bool = False,
        runtime: str = DEFAULT_RUNTIME.name,
        jobs: int | None = None,
        allow_aws: bool = False,
    ) -> None:
        if runtime not in runtime_names() or not (jobs is None or (type(jobs) is int and jobs > 0)):
            names = " or ".join(f'"{name}"' for name in runtime_names())
            raise UsageError(f"`runtime` is {names}, and `jobs` is 1 or more")
        self._given = (
            None if home is None else os.path.abspath(os.path.expanduser(home)),
            url,
            token,
        )
        self._options = RunOptions(
            jobs, runtime, allow_aws=allow_aws, here=here, trust=trust, cached_only=cached_only
        )

    @guarded
    def get(self, ref: str, /, **params: Any) -> Any:
        """Return the value of a published name, computing only what is not cached.

        `ref` is `NAME[@VERSION][:Member[/SELECTOR...]]`, and the keywords set the module's params.
        A file is returned as a `File` or a `Table`, and a dir as a `Dir`.
        """
        target, backend = parse_target(os.fspath(ref)), self._backend()
        return fetch(backend, backend.resolve(target.ref()), target, params, self._options)

    @guarded
    def run(self, target: StrPath, /, **params: Any) -> Any:
        """Evaluate a target, and return its value.

        This is like `get`, but the target may also be a `.rf` or `.dsb` file, and may use `Copy`.
        """
        backend = self._backend()
        program = backend.describe(parse_target(os.fspath(target)))
        return evaluate(
            backend,
            Request("run", program, as_params(backend.stores, program, params), self._options),
        )

    @guarded
    def open(self, ref: StrPath, /, **params: Any) -> Handle:
        """Return a handle on a module or a published name, whose attributes are its exports.

        An export is computed when it is read. The keywords set the module's params.
        """
        from .handles import Opened, handle_for

        target, backend = parse_target(os.fspath(ref)), self._backend()
        if target.member:
            raise UsageError("`open` takes a whole module", f"open it, and read `.{target.member}`")
        version = backend.resolve(target.ref()) if target.is_published else None
        program = backend.describe(target, version)
        as_params(backend.stores, program, params)
        module, interface = target.module, program.loaded.interface
        module = module if version or module.startswith("$/") else os.path.abspath(module)
        opened = Opened(backend.stores.settings, self._options, module, version, interface, params)
        return handle_for(opened, (), interface.exports)

    @guarded
    def search(self, text: str) -> list[Entry]:
        """Return the names that have every word in their name, docs, members or columns.

        The best match is first.
        """
        return list(map(_entry, self._backend().catalog.search(text)))

    @guarded
    def ls(self, prefix: str = "") -> list[Entry]:
        """Return the published names under a prefix of whole segments, sorted by name."""
        return list(map(_entry, self._backend().catalog.newest(prefix.strip("/").lower())))

    @guarded
    def submit(self, ref: str, /, **params: Any) -> Job:
        """Ask the server to compute what `get` would return, and return the `Job` at once."""
        backend = self._backend()
        program = backend.describe(parse_target(os.fspath(ref)).published())
        request = Request("get", program, as_params(backend.stores, program, params), self._options)
        return Job(backend.stores.settings, backend.jobs.submit(request).id)

    @guarded
    def job(self, id: str) -> Job:
        """Return the job with this id, which may have been submitted from another machine."""
        backend = self._backend()
        return Job(backend.stores.settings, backend.jobs.get(id).id)

    @guarded
    def publish(
        self,
        name: str,
        data: Any,
        /,
        *,
        params: Mapping[str, Any] | None = None,
        message: str = "",
        breaking: bool = False,
        check: str | Sequence[str] = (),
        drop_check: str | Sequence[str] = (),
        materialize: bool | None = None,
        copy_sources: bool = False,
        **table: Any,
    ) -> str:
        """Publish data or a program under a name, and return the `NAME@VERSION` that it got.

        `data` is a data frame, or the path or URL of a module, a bundle, a file or a directory.

        `params` are frozen as the module's defaults. `message` describes the version. `breaking`
        starts the next major version. `materialize` computes the exports now. `copy_sources` stores
        the bytes of inputs in S3 or on the web, and not only references to them.

        The version is refused unless each member in `check` is true. Later versions must pass the
        same checks, until one of them names the member in `drop_check`.

        The other keywords say how to read a table, as the command line's options do: `schema`,
        `raw`, `encoding`, `sheet`, `dates` and so on.
        """
        from ..publishing.publish import PublishOptions
        from .publish import publish

        if not isinstance(name, str):
            cause = f"`publish` takes a name first, not a {type(name).__name__}"
            raise UsageError(cause, 'write `publish("penguins/raw", data)`')
        checks = (check,) if isinstance(check, str) else tuple(check)
        dropped = (drop_check,) if isinstance(drop_check, str) else tuple(drop_check)
        options = PublishOptions(
            message=message,
            breaking=breaking,
            checks=checks,
            dropped_checks=dropped,
            materialize=materialize,
        )
        backend, ref = self._backend(), parse_ref(name)
        return publish(
            backend, ref, data, params or {}, table, copy_sources, options, self._options
        )

    def _backend(self) -> Backend:
        return backend_for(read_settings(*self._given))


def _entry(version: Version) -> Entry:
    return Entry(version.name, version.number, version.summary or version.message)


_DEFAULT = Client()
get, run, open, publish = _DEFAULT.get, _DEFAULT.run, _DEFAULT.open, _DEFAULT.publish
search, ls, submit, job = _DEFAULT.search, _DEFAULT.ls, _DEFAULT.submit, _DEFAULT.job
