"""Keeps enough machines running for one run's waiting execs."""

import ipaddress
import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import NamedTuple

from ...core.diagnostics import show_duration, show_size
from ...core.errors import DataspaceError, UnavailableError
from ...model.execs import Capability, Resources
from ...storage.s3.bucket import Bucket
from .. import software
from ..agent.client import RemoteExecutor
from ..agent.messages import SILENCE_TIMEOUT_SECONDS
from ..context import ClusterContext
from ..dask.connection import SchedulerConnection
from ..dask.tls import security_of
from ..protocol import ClusterListener, Demand
from .deployment import IDLE, SCHEDULER_PORT, Deployment, read_status, read_tls_pem, tls_parameter
from .instance_selection import WorkerCapacity
from .inventory import Inventory
from .launcher import Launcher
from .machines import Machine, Machines
from .pricing import PriceList
from .security_group import authorize_this_machine
from .startup import upload_software

log = logging.getLogger(__name__)

MAX_NET_FAILURES = 3
"""The failed starts and broken connections, less the good starts, at which a run gives up."""

_TICK_SECONDS = 0.5
_LIST_INTERVAL_SECONDS = 3.0


class _DemandReport(NamedTuple):
    """What the engine last said is waiting."""

    serial: int
    """How many reports there have been."""
    demands: Sequence[Demand]


class Fleet:
    """Launches machines as execs wait for them, and reports their workers as executors.

    It is the `ConnectionListener` of its connection to the scheduler. Those methods only queue
    work for the fleet's own thread, which alone talks to EC2.
    """

    def __init__(
        self,
        context: ClusterContext,
        bucket: Bucket,
        deployment: Deployment,
        prices: PriceList,
        listener: ClusterListener,
    ) -> None:
        self._context = context
        self._bucket = bucket
        self._deployment = deployment
        self._prices = prices
        self._listener = listener
        self._machines = Machines(bucket, deployment)
        self._inventory = Inventory(prices, time.time())
        self._launcher = Launcher(
            self._machines, self._inventory, deployment, prices, context.notify
        )
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._report = _DemandReport(0, ())
        self._joined: dict[str, int] = {}
        """The serial of the report that was current when each machine joined."""
        self._reported_capacities: dict[str, Resources] = {}
        """What each machine said that it has, which may be less than its type promises."""
        self._left: set[str] = set()
        self._scheduler = ""
        """The id of the scheduler's machine, once there is one."""
        self._connection: SchedulerConnection | None = None
        self._connections_to_close: list[SchedulerConnection] = []
        self._net_failures = 0
        self._listed_at = 0.0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="fleet", daemon=True)
        self._thread.start()

    def set_demand(self, demands: Sequence[Demand]) -> None:
        self._report = _DemandReport(self._report.serial + 1, demands)

    def close(self) -> float:
        """Return the run's cost in dollars. Its machines stay a while, in case of another run."""
        self._closed.set()
        self._thread.join()
        for connection in self._connections_to_close:
            connection.close()
        return self._inventory.total_cost(time.time(), self._deployment.idle_seconds)

    # These are called on the connection's thread.

    def on_worker_joined(self, executor: RemoteExecutor) -> None:
        capabilities: set[Capability] = {"container"}
        if not executor.info.is_spot:
            capabilities.add("steady")
        self._listener.on_executor_joined(executor, frozenset(capabilities), executor.info.slots)
        self._events.put(partial(self._handle_joined, executor, self._report.serial))

    def on_worker_left(self, executor: RemoteExecutor, reason: str) -> None:
        self._listener.on_executor_left(executor)
        self._events.put(partial(self._handle_left, executor, reason))

    def on_worker_refused(self, address: str, error: DataspaceError) -> None:
        first = error.diagnostics[0]
        refusal = UnavailableError(f"a machine cannot work: {first.cause}", first.remedy)
        self._events.put(partial(self._count_failure, refusal))

    def on_workers_polled(self, number: int) -> None:
        """Do nothing, since the fleet learns from EC2 which machines to expect."""

    def on_disconnect(self, error: DataspaceError) -> None:
        self._events.put(partial(self._handle_disconnect, error))

    # The rest run on the fleet's thread.

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                while not self._events.empty():
                    handle = self._events.get()
                    handle()
                report = self._report
                if report.demands or self._booting():
                    self._scale_up(report)
                self._closed.wait(_TICK_SECONDS)
        except Exception as error:
            log.debug("giving up on the cluster", exc_info=True)
            try:
                self._launcher.terminate(self._booting())
            except DataspaceError:
                log.debug("cannot terminate the machines that are booting", exc_info=True)
            if not isinstance(error, DataspaceError):
                error = UnavailableError(f"cannot manage the cluster: {error!r}")
            self._listener.on_cluster_failed(error)

    def _scale_up(self, report: _DemandReport) -> None:
        """Launch whatever the waiting execs still lack: a scheduler first, and then workers."""
        demands = report.demands
        if time.monotonic() - self._listed_at > _LIST_INTERVAL_SECONDS:
            self._refresh_inventory()
        if demands and not self._scheduler:
            self._find_or_launch_scheduler()
        if not self._scheduler:
            return
        if not self._connection:
            self._connect()
        self._fail_if_undersized(demands)
        busy: list[WorkerCapacity] = []
        starting: list[WorkerCapacity] = []
        for machine in self._workers():
            # A report that was made before the engine heard of a machine still asks for it.
            is_busy = report.serial > self._joined.get(machine.id, report.serial) + 1
            group = busy if is_busy else starting
            group.append(self._expected_capacity(machine))
        for request in self._launcher.plan_workers(demands, busy, starting):
            if not self._closed.is_set():
                self._launcher.launch(request, self._scheduler)
        is_stalled = bool(demands) and not any(map(self._has_worker_for, demands))
        self._launcher.check_stall(is_stalled=is_stalled)

    def _refresh_inventory(self) -> None:
        """List the machines, and deal with those that are over the cap, late or gone."""
        were_booting = self._booting()
        now = time.time()
        self._inventory.update(self._machines.list_all(), now)
        self._listed_at = time.monotonic()
        over_cap = self._inventory.over_cap(self._deployment.max_dollars_per_hour)
        self._launcher.terminate([machine for machine in over_cap if self._is_awaited(machine)])
        for machine in (self._inventory.machines[m.id] for m in were_booting if m not in over_cap):
            is_late = now - machine.launched > self._deployment.boot_seconds
            if is_late or not machine.is_alive:
                self._handle_failed_boot(machine)
        if self._scheduler not in {machine.id for machine in self._inventory.alive()}:
            self._scheduler = ""
            self._connection = None
        elif not self._connection:
            self._find_or_launch_scheduler()

    def _find_or_launch_scheduler(self) -> None:
        """Choose the oldest scheduler with this code, so that clients who launch at once agree."""
        code = software.digest()
        found = [m for m in self._inventory.alive() if m.software == code and not m.scheduler]
        if not found:
            upload_software(self._bucket)
            request = self._launcher.plan_scheduler()
            if request and not self._closed.is_set():
                found = self._launcher.launch(request, scheduler="")
            self._launcher.check_stall(is_stalled=not found)
        self._scheduler = found[0].id if found else ""
        superseded = [m for m in self._booting() if self._scheduler not in (m.id, m.scheduler)]
        self._launcher.terminate(superseded)

    def _connect(self) -> None:
        """Connect to the scheduler, if it has written its address yet."""
        status = read_status(self._bucket, self._scheduler)
        if not status.address:
            return
        networks = list(map(ipaddress.ip_network, self._deployment.allow))
        if not networks:
            if not status.public_address:
                remedy = "name your network, with `dataspace cluster setup --allow CIDR`"
                raise UnavailableError("the cluster's subnets give no public addresses", remedy)
            authorize_this_machine(self._bucket.aws, self._deployment)
        is_inside_vpc = networks and all(network.is_private for network in networks)
        host = status.address if is_inside_vpc else (status.public_address or status.address)
        security = security_of(read_tls_pem(self._bucket), tls_parameter(self._bucket))
        self._connection = SchedulerConnection(
            f"tls://{host}:{SCHEDULER_PORT}", security, self._context, listener=self
        )
        self._connections_to_close.append(self._connection)
        self._joined[self._scheduler] = 0
        self._inventory.used.add(self._scheduler)

    def _handle_joined(self, executor: RemoteExecutor, report_serial: int) -> None:
        id = executor.name
        if id not in self._joined:
            self._net_failures -= 1  # In a large fleet, a few machines always fail.
        self._reported_capacities.setdefault(id, executor.capacity)
        self._joined[id] = report_serial
        self._left.discard(id)
        self._inventory.used.add(id)

    def _handle_left(self, executor: RemoteExecutor, reason: str) -> None:
        self._left.add(executor.name)
        self._listed_at = 0.0
        if reason != IDLE:
            self._context.notify(f"the machine {executor.name} {reason}")
            if executor.info.is_spot:
                self._launcher.count_spot_loss()

    def _handle_failed_boot(self, machine: Machine) -> None:
        if "Server.Spot" in machine.state_reason:
            log.info("EC2 took %s back before it was ready", machine.id)
            self._launcher.count_spot_loss()
            return
        waited = show_duration(self._deployment.boot_seconds)
        how = f"did not answer within {waited}" if machine.is_alive else "ended before it was ready"
        remedy = "its subnet must reach S3, Parameter Store, and the packages of dnf and pip"
        detail = self._machines.explain_failed_boot(machine)
        self._launcher.terminate([machine])
        error = UnavailableError(f"the machine {machine.id} {how}", remedy, detail=detail)
        self._count_failure(error, may_be_transient=not (machine.is_alive or self._net_failures))

    def _handle_disconnect(self, error: DataspaceError) -> None:
        """Look for a scheduler again. One may have ended for being idle just as this run came."""
        self._connection = None
        self._listed_at = 0.0
        self._net_failures += 1
        if self._net_failures >= MAX_NET_FAILURES:
            remedy = "`dataspace cluster setup --allow CIDR` says which networks may reach it"
            raise UnavailableError(error.diagnostics[0].cause, remedy)

    def _count_failure(self, error: DataspaceError, *, may_be_transient: bool = False) -> None:
        """Tell the user of a machine's failure, or raise it if the next would most likely fail."""
        self._net_failures += 1
        has_any_worked = bool(self._joined.keys() - {self._scheduler})
        if self._net_failures >= MAX_NET_FAILURES or not (may_be_transient or has_any_worked):
            raise error
        self._context.notify(error.diagnostics[0].cause)

    def _is_awaited(self, machine: Machine) -> bool:
        """Return whether this run launched the machine, and is yet to hear from it."""
        return machine.id in self._inventory.launched and machine.id not in self._joined

    def _booting(self) -> list[Machine]:
        return [machine for machine in self._inventory.alive() if self._is_awaited(machine)]

    def _workers(self) -> list[Machine]:
        """Return the workers that have joined, or may yet. One that is long overdue is left out."""
        now = time.time()
        has_had_time = now - self._inventory.started > SILENCE_TIMEOUT_SECONDS
        is_settled = self._inventory.used and has_had_time
        launched_after = now - self._deployment.boot_seconds if is_settled else 0
        return [
            machine
            for machine in self._inventory.alive()
            if machine.scheduler == self._scheduler
            and machine.id not in self._left
            and (machine.id in self._joined or machine.launched > launched_after)
        ]

    def _fail_if_undersized(self, demands: Sequence[Demand]) -> None:
        """Raise if a new machine has less than its type promises, as each next one would too."""
        reported = self._reported_capacities
        joined = [machine for machine in self._workers() if machine.id in reported]
        for size in {demand.size for demand in demands}:
            if any(size.fits(reported[machine.id]) for machine in joined):
                continue
            for machine in joined:
                is_new = machine.id in self._inventory.launched
                if is_new and size.fits(self._expected_capacity(machine).resources):
                    actual = reported[machine.id]
                    cause = (
                        f"a new {machine.type} has too little for an exec: {actual.cpu:g} cores, "
                        f"{show_size(actual.mem)} of memory and {show_size(actual.disk)} of disk"
                    )
                    raise UnavailableError(cause, "use a base image that takes less room")

    def _has_worker_for(self, demand: Demand) -> bool:
        return any(self._expected_capacity(worker).can_run(demand) for worker in self._workers())

    def _expected_capacity(self, machine: Machine) -> WorkerCapacity:
        instance_type = self._prices.by_name.get(machine.type)
        resources = instance_type.capacity(machine.disk) if instance_type else Resources(0)
        return WorkerCapacity(resources, machine.is_spot)
