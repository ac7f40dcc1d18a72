"""The principal: who is asking, with the role and the names that bound what they may do."""

from typing import Literal, get_args

from msgspec import Struct

from dataspace_evaluator.core.errors import DeniedError

Role = Literal["read", "run", "publish", "admin"]


ROLES: tuple[Role, ...] = get_args(Role)
"""Each includes those before it."""


def is_under(name: str, prefix: str) -> bool:
    """By whole segments. Everything is under the empty prefix."""
    return not prefix or f"{name}/".startswith(f"{prefix}/")


class Principal(Struct, frozen=True):
    """Whoever can open the database itself may do anything, and is the default."""

    name: str
    role: Role = "admin"
    prefixes: tuple[str, ...] = ()
    """None means every name."""
    token: str = ""
    """Its id."""
    is_anonymous: bool = False
    expires: str | None = None

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def may_see(self, name: str) -> bool:
        """A version or a prefix will do for a name."""
        name = name.partition("@")[0]
        return not self.prefixes or any(is_under(name, prefix) for prefix in self.prefixes)

    def require(self, role: Role, name: str | None = None) -> None:
        """The empty name stands for all of them."""
        if not self.may(role):
            has = "there is no token" if self.is_anonymous else f"this token has `{self.role}`"
            raise DeniedError(
                f"this needs the role `{role}`, and {has}", "ask the server's operator"
            )
        if name is not None and not self.may_see(name):
            wanted = f"`{name}` is not" if name else "this concerns every name, and not only those"
            raise DeniedError(f"{wanted} under this token's prefix, {' or '.join(self.prefixes)}")
