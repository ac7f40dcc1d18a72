"""The system modules, which programs load with `make("$/name")`."""
