"""Record where results came from, and who asked for them."""

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    pass
