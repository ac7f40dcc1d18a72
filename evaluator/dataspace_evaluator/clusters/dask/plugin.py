"""Hosts a worker agent inside a Dask worker."""

from typing import Any

from distributed import WorkerPlugin

from .. import software
from ..agent.server import WorkerAgent

NAME = "dataspace"
"""The name of the plugin, and of the worker's handler for the agent's requests."""


class AgentPlugin(WorkerPlugin):
    """Gives an agent the worker's directory, threads and memory, and routes requests to it."""

    name = NAME

    def __init__(self, **agent_options: Any) -> None:
        self._agent_options = agent_options

    def setup(self, worker: Any) -> None:
        self.agent = WorkerAgent(
            worker.local_directory,
            slots=worker.state.nthreads,
            memory_limit=worker.memory_manager.memory_limit,
            **self._agent_options,
        )
        worker.handlers[NAME] = self.agent.handle

    async def teardown(self, worker: Any) -> None:
        await self.agent.close()


async def install(dask_worker: Any) -> str:
    """Add the plugin to the worker that runs this, if it lacks it. Return its code's digest."""
    if NAME not in dask_worker.plugins:
        await dask_worker.plugin_add(AgentPlugin(), NAME, catch_errors=False)
    return software.digest()
