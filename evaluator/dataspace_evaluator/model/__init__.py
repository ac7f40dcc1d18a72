"""The data that the layers pass to each other: files, dirs, execs and their results."""
