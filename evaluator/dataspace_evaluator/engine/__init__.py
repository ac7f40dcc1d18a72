"""The engine, which finds each exec's result in the cache or has it run.

`engine.py` has the event loop. An exec's node gets its key from `keys.py` and its task from
`resolver.py`, and is looked up in `cache_lookup.py`. On a miss, `state.py` decides what happens
next, `driver.py` does it, and `dispatch.py` starts the attempts.
"""
