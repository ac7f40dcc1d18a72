"""Authentication and authorization: principals, tokens, grants and the audit log."""
