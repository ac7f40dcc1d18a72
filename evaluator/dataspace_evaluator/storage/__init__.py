"""Where bytes and records are kept, and how bytes move between places."""
