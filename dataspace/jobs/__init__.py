"""A server's jobs: the queue, and the workers that run them."""
