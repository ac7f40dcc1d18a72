"""Running scripts in containers, through the Docker API."""
