"""The errors that a user can cause or meet. An error's class says what kind of fix it needs."""

import errno
import os
from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from .diagnostics import Diagnostic, Span


class DataspaceError(Exception):
    """An error with one or more diagnostics. `str()` renders them as the command line does."""

    text = ""
    """The rendered diagnostics, if the error was raised in another process."""

    def __init__(
        self, cause: str, remedy: str = "", span: Span | None = None, detail: str = ""
    ) -> None:
        super().__init__(cause)
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(cause, remedy, span, detail),)

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> Self:
        """Return an error with these diagnostics, of which there must be at least one."""
        first, *rest = diagnostics
        error = cls(first.cause)
        error.diagnostics = (first, *rest)
        return error

    def at(self, span: Span | None) -> Self:
        """Give the error a position, unless it already has one nearer to its cause."""
        first, *rest = self.diagnostics
        if first.span is None:
            self.diagnostics = (replace(first, span=span), *rest)
        return self

    def about_blob(self, digest: str) -> Self:
        """Record which blob is absent or damaged, so that the engine can rebuild it."""
        first, *rest = self.diagnostics
        self.diagnostics = (replace(first, blob=digest), *rest)
        return self

    def __str__(self) -> str:
        return self.text or "\n".join(map(str, self.diagnostics))


class UsageError(DataspaceError):
    """The request is malformed: a bad reference, flag or parameter."""


class CheckError(DataspaceError):
    """A module has syntax or type errors."""


class RunError(DataspaceError):
    """A well-typed program failed while it was evaluated."""


class ExecError(RunError):
    """A script failed, or did not leave the outputs that it declared."""


class ContentError(RunError):
    """A file does not have the type that is claimed for it, or cannot be read as a table."""


class NotFoundError(DataspaceError):
    """A name, member, file, image or blob does not exist."""


class NotCachedError(NotFoundError):
    """A result would have to be computed, and that was not allowed."""


class UnavailableError(DataspaceError):
    """A service or resource that Dataspace relies on has failed. Trying again may work."""


class DamagedError(DataspaceError):
    """Stored data is not what its digest or format promises."""


class RefusedError(DataspaceError):
    """The request is well formed, but granting it would break a guarantee."""


class DeniedError(RefusedError):
    """A token lacks a role or a prefix, or a module lacks a grant."""


class ErrorInfo(Struct, frozen=True):
    """An error, in the form in which it is sent to another process."""

    kind: str
    message: str
    hint: str = ""
    detail: str = ""
    text: str = ""
    """The whole error as the command line prints it, if it has a position or several parts."""

    @classmethod
    def of(cls, error: DataspaceError) -> Self:
        first, *others = error.diagnostics
        text = str(error) if others or first.span else error.text
        return cls(kind_name(error), first.cause, first.remedy, first.detail, text)

    def error(self) -> DataspaceError:
        """Return an error of the same kind, to raise in this process."""
        error = kind_named(self.kind)(self.message, self.hint, detail=self.detail)
        error.text = self.text
        return error


def newer_format(what: str, found: object) -> RefusedError:
    """Return the error for stored data that a later release wrote."""
    return RefusedError(
        f"{what} has format {found}, which this version of Dataspace does not know",
        "upgrade Dataspace",
    )


def explain(error: DataspaceError | OSError) -> DataspaceError:
    """Convert an OSError to a DataspaceError. A DataspaceError is returned as it is."""
    if isinstance(error, DataspaceError):
        return error
    path = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
    kind = NotFoundError if isinstance(error, FileNotFoundError) else UnavailableError
    remedy = ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        remedy = "make room and try again; `dataspace gc` frees what the store can spare"
    return kind(f"{path}{error.strerror or error}", remedy)


def root_cause(error: BaseException) -> BaseException:
    """Return the innermost exception in the error's chain."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return error


def in_words(error: BaseException) -> str:
    """Return the message of the error's root cause, which libraries often wrap several times."""
    error = root_cause(error)
    return error.strerror if isinstance(error, OSError) and error.strerror else str(error)


def kind_name(error: DataspaceError) -> str:
    """Return the name under which another process can raise the error again, such as `NotFound`.

    A subclass that is defined elsewhere has the name of its nearest base in this module.
    """
    kind = next(k for k in type(error).__mro__ if k.__module__ == __name__)
    return kind.__name__.removesuffix("Error")


def kind_named(name: str) -> type[DataspaceError]:
    """Return the class for a name from `kind_name`, or DataspaceError if the name is unknown."""
    kind: type[DataspaceError] = globals().get(f"{name}Error", DataspaceError)
    return kind
