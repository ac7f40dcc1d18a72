"""One user's view of everything: settings, back ends, and what the commands do with them."""
