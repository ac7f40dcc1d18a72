"""The worker agent, driven by its client through plain function calls, with no Dask."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from dataspace_evaluator.clusters.agent import server
from dataspace_evaluator.clusters.agent.client import AgentClient
from dataspace_evaluator.clusters.agent.messages import AgentError
from dataspace_evaluator.clusters.local_executor import LocalExecutor
from dataspace_evaluator.core.activity import Activity
from dataspace_evaluator.core.diagnostics import SourceText, Span
from dataspace_evaluator.core.errors import ExecError, NotFoundError, UnavailableError
from dataspace_evaluator.model.artifacts import inline_file
from dataspace_evaluator.model.execs import ExecSpec, Inputs, Output, Resources
from dataspace_evaluator.storage.database import Database
from dataspace_evaluator.storage.sources.stat_cache import StatCache
from dataspace_evaluator.storage.wiring import open_storage


@pytest.fixture(autouse=True)
def no_dask(monkeypatch):
    """Makes any import of Dask fail."""
    for name in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)


@pytest.fixture
def store(home, shared):
    url = os.environ["DATASPACE_REPOSITORY"]
    with (
        closing(Database(str(home))) as database,
        closing(open_storage(database, url, shares_action_cache=False).blobs) as blobs,
    ):
        yield database, blobs


@pytest.fixture
def agent_with_runs(store, tmp_path):
    """Starts an agent with one slot, and yields it with an executor for each of several runs."""
    database, blobs = store

    @asynccontextmanager
    async def agent_with_runs(number):
        agent = server.WorkerAgent(str(tmp_path / "worker"), slots=1)
        with (
            closing(LocalExecutor(database, blobs, StatCache(database), print)) as local,
            closing(AgentClient(local, blobs)) as client,
        ):
            await client.open()
            try:
                yield agent, [await client.register(agent.handle, "toy") for _ in range(number)]
            finally:
                await agent.close()

    return agent_with_runs


async def run(executor, *script, on_draining=print):
    """Submits an exec with one output, and polls the agent until it has ended."""
    spec = ExecSpec(script=script, outputs=(("out", "file"),))
    polling = asyncio.create_task(executor.poll_forever(on_draining))
    try:
        future = executor.submit(spec, Resources(1), 1 << 30, Activity("test"))
        return await asyncio.wait_for(asyncio.wrap_future(future), 60)
    finally:
        polling.cancel()


def test_an_exec_gets_its_input_and_its_output_reaches_the_shared_store(agent_with_runs, shared):
    async def scenario():
        async with agent_with_runs(1) as (_, [executor]):
            script = b"tr a-z A-Z < ", Inputs((inline_file(b"acgt"),)), b" > ", Output(0)
            return await run(executor, *script)

    [output] = asyncio.run(scenario()).outputs
    assert shared.get(f"store/blobs/{output.digest}") == b"ACGT"


def test_a_failure_comes_back_with_its_kind_and_its_log(agent_with_runs, shared):
    async def scenario():
        async with agent_with_runs(1) as (_, [executor]):
            return await run(executor, b"echo why; exit 3; : ", Output(0))

    outcome = asyncio.run(scenario())
    assert isinstance(outcome.error, ExecError)
    assert "status 3" in str(outcome.error)
    assert shared.get(f"store/blobs/{outcome.log}") == b"why\n"


def test_two_runs_take_turns_at_one_slot(agent_with_runs):
    trace = Path("trace").absolute()
    script = f"echo in >> {trace}; sleep 0.3; echo out >> {trace}; : > ".encode(), Output(0)

    async def scenario():
        async with agent_with_runs(2) as (_, executors):
            await asyncio.gather(*(run(executor, *script) for executor in executors))

    asyncio.run(scenario())
    assert trace.read_text().split() == ["in", "out", "in", "out"]


def test_a_draining_agent_says_why_and_still_finishes_its_job(agent_with_runs):
    reasons = []

    async def scenario():
        async with agent_with_runs(1) as (agent, [executor]):
            agent.drain("was idle")
            return await run(executor, b": > ", Output(0), on_draining=reasons.append)

    assert asyncio.run(scenario()).error is None
    assert set(reasons) == {"was idle"}


def test_the_run_of_a_silent_client_is_ended(agent_with_runs, monkeypatch):
    monkeypatch.setattr(server, "SILENCE_TIMEOUT_SECONDS", 0)

    async def scenario():
        async with agent_with_runs(1) as (_, [executor]):
            await asyncio.sleep(1.5)
            await asyncio.wait_for(executor.poll_forever(print), 10)

    with pytest.raises(UnavailableError, match="has ended this run"):
        asyncio.run(scenario())


def test_an_error_keeps_its_blob_and_can_still_be_given_a_position():
    first = NotFoundError("it is gone").about_blob("abc").diagnostics[0]
    sent = AgentError.of(NotFoundError.of([first, first]))
    error = sent.error().at(Span(SourceText("main.rf", "x"), 0, 1))
    assert (type(error), error.diagnostics[0].blob) == (NotFoundError, "abc")
    assert str(error).startswith("main.rf:1:1: error: it is gone")
