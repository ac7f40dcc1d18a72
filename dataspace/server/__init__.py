"""What a server does for a request, apart from HTTP itself."""
