"""The worker, which takes a server's jobs from the queue and runs each in a process."""
