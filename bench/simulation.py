"""Drives the scheduler that runs use with simulated executors and a simulated clock.

    simulation.py [--executors N] [--execs N] [--seed N]

Each sample is a chain of four steps of different sizes, and each step wants to be where the one
before it ran. Executors are of three shapes, and now and then one is lost and replaced.
"""

import argparse
import heapq
import json
import random
import time
from itertools import count

from dataspace_evaluator.engine.scheduling.scheduler import Scheduler
from dataspace_evaluator.model.execs import Resources

GiB = 1 << 30
SHAPES = Resources(16, 64 * GiB), Resources(32, 128 * GiB), Resources(64, 256 * GiB)
STEPS = [  # What each needs, and how many seconds it takes on average.
    (Resources(1, 2 * GiB), 300),
    (Resources(8, 24 * GiB), 900),
    (Resources(2, 12 * GiB), 300),
    (Resources(1, GiB), 60),
]
TRAITS = frozenset({"container"})
EXECS_PER_LOSS = 5000


def simulate(executors, execs, seed=0):
    """A task is a sample, a step, and a number that differs between its tries."""
    chance, numbers = random.Random(seed), count()
    scheduler = Scheduler(float("inf"), lambda task: STEPS[task[1]][0])
    shapes, tasks_of, ends, came_from = {}, {}, [], {}
    now = busy = offered = cores = cores_in_use = waiting = placed = done = near = spent = 0

    def timed(call, *args):
        nonlocal spent
        start = time.perf_counter()
        result = call(*args)
        spent += time.perf_counter() - start
        return result

    def add_executor():
        nonlocal cores
        shapes[name := next(numbers)], tasks_of[name] = chance.choice(SHAPES), set()
        cores += shapes[name].cpu
        timed(scheduler.add, name, shapes[name], TRAITS, 1024)

    def submit(sample, step, *beside):
        nonlocal waiting
        task, urgency = (sample, step, next(numbers)), sum(seconds for _, seconds in STEPS[step:])
        waiting += 1
        came_from[task] = beside
        timed(scheduler.submit, task, urgency, step, "container", beside)

    def finish(task):
        nonlocal cores_in_use
        executor, size = scheduler.running[task]
        cores_in_use -= size.cpu
        tasks_of[executor].remove(task)
        timed(scheduler.finish, task)
        return executor

    for _ in range(executors):
        add_executor()
    for sample in range(execs // len(STEPS)):
        submit(sample, 0)
    while True:
        for task in timed(scheduler.assign):
            executor, size = scheduler.running[task]
            tasks_of[executor].add(task)
            placed, waiting, cores_in_use = placed + 1, waiting - 1, cores_in_use + size.cpu
            near += executor in came_from.pop(task)
            heapq.heappush(
                ends, (now + STEPS[task[1]][1] * chance.lognormvariate(-0.125, 0.5), task)
            )
        if not ends:
            break
        end, task = heapq.heappop(ends)
        if waiting:
            busy, offered = busy + cores_in_use * (end - now), offered + cores * (end - now)
        now = end
        if task not in scheduler.running:
            continue
        executor, done = finish(task), done + 1
        if task[1] + 1 < len(STEPS):
            submit(task[0], task[1] + 1, executor)
        if not done % EXECS_PER_LOSS:
            timed(scheduler.remove, executor)
            cores -= shapes[executor].cpu
            for lost in sorted(tasks_of[executor]):
                finish(lost)
                submit(*lost[:2])
            add_executor()
    return {
        "executors": executors,
        "done": done,
        "placed": placed,
        "placements_per_s": round(placed / spent),
        "busy_while_work_waits": round(busy / offered, 4),
        "beside_their_inputs": round(near / (done * (1 - 1 / len(STEPS))), 4),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--executors", type=int, default=1000)
    parser.add_argument("--execs", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    print(json.dumps(simulate(**vars(parser.parse_args()))))
