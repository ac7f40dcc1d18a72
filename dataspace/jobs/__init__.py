"""The job queue: a server's jobs, and the tables that hold them."""
