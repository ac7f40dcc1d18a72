"""The engine, which finds each exec's result in the cache or has it run."""
