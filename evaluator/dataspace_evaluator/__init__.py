"""The language, and the machinery that turns its programs into cached results."""
