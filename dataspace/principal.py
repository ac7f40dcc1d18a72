"""The principal: the caller, with the role and the prefixes that limit what it may do."""

from typing import Literal, get_args

from msgspec import Struct

from dataspace_evaluator.core.errors import DeniedError

from .config.settings import current_user

Role = Literal["read", "run", "publish", "admin"]


ROLES: tuple[Role, ...] = get_args(Role)
"""The roles, each of which includes those before it."""


def is_under(name: str, prefix: str) -> bool:
    """Return whether a name starts with the prefix's segments. An empty prefix fits any name."""
    return not prefix or f"{name}/".startswith(f"{prefix}/")


class Principal(Struct, frozen=True):
    """A caller, with a role that applies to the names under its prefixes."""

    name: str
    role: Role
    prefixes: tuple[str, ...] = ()
    """If there are none, the role applies to every name."""
    token: str = ""
    """The id of the caller's token."""
    is_anonymous: bool = False
    expires: str | None = None

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def may_see(self, name: str) -> bool:
        """Return whether a name, a version or a prefix is under the principal's prefixes."""
        name = name.partition("@")[0]
        return not self.prefixes or any(is_under(name, prefix) for prefix in self.prefixes)

    def require(self, role: Role, name: str | None = None) -> None:
        """Raise DeniedError unless the principal has the role for the name. "" means all names."""
        if not self.may(role):
            has = "there is no token" if self.is_anonymous else f"this token has `{self.role}`"
            raise DeniedError(
                f"this needs the role `{role}`, and {has}", "ask the server's operator"
            )
        if name is not None and not self.may_see(name):
            subject = f"`{name}` is not" if name else "this concerns every name, and not only those"
            raise DeniedError(f"{subject} under this token's prefix, {' or '.join(self.prefixes)}")


def owner() -> Principal:
    """Return the principal of whoever can open the catalog's database, and so may do anything."""
    return Principal(current_user(), "admin")
