"""Authentication and authorization: tokens, grants and the audit log."""
