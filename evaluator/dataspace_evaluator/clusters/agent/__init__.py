"""The agent that runs execs on a worker machine, and the messages that it answers."""
