"""The ways to run a script. `protocol` has their interface, and `registry` lists them."""
