"""Keeping enough machines running for one run's waiting execs, from a thread of its own."""

import ipaddress
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from ...core.diagnostics import show_duration, show_size
from ...core.errors import DataspaceError, UnavailableError
from ...model.execs import Capability, Resources
from ...storage.blobs.tiered import TieredStore
from ...storage.s3.bucket import Bucket, bucket_of
from .. import software
from ..agent.messages import LAPSE
from ..dask.connection import SchedulerConnection
from ..dask.executor import DaskExecutor
from ..local_executor import LocalExecutor
from ..protocol import ClusterListener, Demand
from . import access
from .certificate import cluster_security
from .deployment import IDLE, PORT, Deployment, read_note
from .instance_selection import Room
from .inventory import Inventory
from .launcher import Launcher
from .machines import Machine, Machines
from .pricing import Offers
from .startup import upload_software

MAX_STRIKES = 3
"""Failed starts and broken connections, less good starts, after which a run gives up."""

_TICK = 0.5
_LIST_INTERVAL = 3.0


class Fleet:
    """It is its link's `Listener`. What it hears is acted on by its own thread."""

    def __init__(
        self,
        local: LocalExecutor,
        store: TieredStore,
        deployment: Deployment,
        offers: Offers,
        watcher: ClusterListener,
        notify: Callable[[str], None],
    ) -> None:
        assert store.shared
        self._local, self._store, self._deployment = local, store, deployment
        self._offers, self._watcher, self._notify = offers, watcher, notify
        self._bucket: Bucket = bucket_of(store.shared)
        self._machines = Machines(self._bucket, deployment)
        self._roster = Inventory(offers, time.time())
        self._supply = Launcher(self._machines, self._roster, deployment, offers, notify)
        self._news: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._wants: tuple[int, Sequence[Demand]] = 0, ()
        """The latest, and how many reports there have been."""
        self._joined: dict[str, int] = {}
        """By machine, how many reports there had been when it did."""
        self._capacities: dict[str, Resources] = {}
        """By machine, what it said that it has."""
        self._parted: set[str] = set()
        self._scheduler = ""
        self._link: SchedulerConnection | None = None
        self._links: list[SchedulerConnection] = []
        self._strikes, self._listed = 0, 0.0
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="fleet", daemon=True)
        self._thread.start()

    def want(self, wants: Sequence[Demand]) -> None:
        self._wants = self._wants[0] + 1, wants

    def close(self) -> float:
        """Returns what the run cost. Its machines stay for a while, in case there is another."""
        self._closed.set()
        self._thread.join()
        for link in self._links:
            link.close()
        return self._roster.dollars(time.time(), self._deployment.idle_seconds)

    # What the link tells

    def met(self, executor: DaskExecutor) -> None:
        capabilities: set[Capability] = (
            {"container"} if executor.welcome.is_spot else {"container", "steady"}
        )
        self._watcher.on_executor_joined(executor, frozenset(capabilities), executor.welcome.slots)
        self._news.put(partial(self._note_joined, executor, self._wants[0]))

    def parted(self, executor: DaskExecutor, why: str) -> None:
        self._watcher.on_executor_left(executor)
        self._news.put(partial(self._note_parted, executor, why))

    def refused(self, worker: str, error: DataspaceError) -> None:
        first = error.diagnostics[0]
        refusal = UnavailableError(f"a machine cannot work: {first.cause}", first.remedy)
        self._news.put(partial(self._strike, refusal))

    def counted(self, workers: int) -> None:
        pass

    def broke(self, error: DataspaceError) -> None:
        self._news.put(partial(self._note_broken, error))

    # Its own thread

    def _keep(self) -> None:
        try:
            while not self._closed.is_set():
                while not self._news.empty():
                    self._news.get()()
                reports, wants = self._wants
                if wants or self._starting():
                    self._step(reports, wants)
                self._closed.wait(_TICK)
        except Exception as error:
            with suppress(DataspaceError):
                self._supply.terminate(self._starting())
            if not isinstance(error, DataspaceError):
                error = UnavailableError(f"cannot manage the cluster: {error!r}")
            self._watcher.on_cluster_failed(error)

    def _step(self, reports: int, wants: Sequence[Demand]) -> None:
        if time.monotonic() - self._listed > _LIST_INTERVAL:
            self._look()
        if not self._scheduler and not (wants and self._find_scheduler()):
            return
        if not self._link:
            self._connect()
        self._require_room(wants)
        busy, coming = list[Room](), list[Room]()
        for machine in self._workers():
            # A report that was made before the scheduler heard of a machine still asks for it.
            is_busy = reports > self._joined.get(machine.id, reports) + 1
            (busy if is_busy else coming).append(self._room(machine))
        for order in self._supply.worker_orders(wants, busy, coming):
            if not self._closed.is_set():
                self._supply.launch(order, self._scheduler)
        self._supply.mind_stall(is_stuck=bool(wants) and not any(map(self._may_serve, wants)))

    def _look(self) -> None:
        starting, now = self._starting(), time.time()
        self._roster.update(self._machines.all(), now)
        self._listed = time.monotonic()
        past = self._roster.past(self._deployment.max_dollars_per_hour)
        self._supply.terminate([m for m in past if m.id in self._roster.own - self._joined.keys()])
        for machine in (self._roster.machines[m.id] for m in starting if m not in past):
            is_late = now - machine.launched > self._deployment.boot_seconds
            if is_late or not machine.is_alive:
                self._note_failed(machine)
        if self._scheduler not in {machine.id for machine in self._roster.alive()}:
            self._scheduler, self._link = "", None
        elif not self._link:
            self._find_scheduler()

    def _find_scheduler(self) -> bool:
        """Of two that were launched at once, everyone takes the older."""
        own = software.digest()
        if not (
            found := [m for m in self._roster.alive() if m.software == own and not m.scheduler]
        ):
            upload_software(self._bucket)
            if (order := self._supply.scheduler_order()) and not self._closed.is_set():
                found = self._supply.launch(order, "")
            self._supply.mind_stall(is_stuck=not found)
        self._scheduler = found[0].id if found else ""
        ours = [m for m in self._starting() if self._scheduler not in (m.id, m.scheduler)]
        self._supply.terminate(ours)
        return bool(found)

    def _connect(self) -> None:
        if not (note := read_note(self._bucket, self._scheduler)).address:
            return
        networks = list(map(ipaddress.ip_network, self._deployment.allow))
        is_inside = networks and all(network.is_private for network in networks)
        if not networks:
            if not note.public_address:
                remedy = "name your network, with `dataspace cluster setup --allow CIDR`"
                raise UnavailableError("the cluster's subnets give no public addresses", remedy)
            access.admit_this_machine(self._bucket.aws, self._deployment)
        address = (
            f"tls://{note.address if is_inside else note.public_address or note.address}:{PORT}"
        )
        self._link = SchedulerConnection(
            address, cluster_security(self._bucket), self._local, self._store, self
        )
        self._links.append(self._link)
        self._joined[self._scheduler] = 0
        self._roster.used.add(self._scheduler)

    def _note_joined(self, executor: DaskExecutor, reports: int) -> None:
        id = executor.name
        self._strikes -= id not in self._joined  # In a large fleet, a few always fail.
        self._capacities.setdefault(id, executor.capacity)
        self._joined[id] = reports
        self._parted.discard(id)
        self._roster.used.add(id)

    def _note_parted(self, executor: DaskExecutor, why: str) -> None:
        self._parted.add(executor.name)
        self._listed = 0.0
        if why != IDLE:
            self._notify(f"the machine {executor.name} {why}")
            if executor.welcome.is_spot:
                self._supply.count_spot_loss()

    def _note_failed(self, machine: Machine) -> None:
        if "Server.Spot" in machine.reason:
            self._supply.count_spot_loss()
            return
        waited = show_duration(self._deployment.boot_seconds)
        how = f"did not answer within {waited}" if machine.is_alive else "ended before it was ready"
        remedy = "its subnet must reach S3, Parameter Store, and the packages of dnf and pip"
        detail = self._machines.last_words(machine)
        self._supply.terminate([machine])
        error = UnavailableError(f"the machine {machine.id} {how}", remedy, detail=detail)
        self._strike(error, may_be_chance=not (machine.is_alive or self._strikes))

    def _note_broken(self, error: DataspaceError) -> None:
        """A scheduler may have ended for being idle, just as this run came to it."""
        self._link, self._listed = None, 0.0
        self._strikes += 1
        if self._strikes >= MAX_STRIKES:
            remedy = "`dataspace cluster setup --allow CIDR` says which networks may reach it"
            raise UnavailableError(error.diagnostics[0].cause, remedy)

    def _strike(self, error: DataspaceError, *, may_be_chance: bool = False) -> None:
        """If no machine has ever worked, the next would most likely fail the same way."""
        self._strikes += 1
        has_hope = may_be_chance or self._joined.keys() - {self._scheduler}
        if self._strikes >= MAX_STRIKES or not has_hope:
            raise error
        self._notify(error.diagnostics[0].cause)

    def _starting(self) -> list[Machine]:
        """Those that this run has launched, and is yet to hear from."""
        return [m for m in self._roster.alive() if m.id in self._roster.own - self._joined.keys()]

    def _workers(self) -> list[Machine]:
        """Another run's machine that should have joined long ago is not waited for."""
        settled = self._roster.used and time.time() - self._roster.started > LAPSE
        overdue = time.time() - self._deployment.boot_seconds if settled else 0
        return [
            machine
            for machine in self._roster.alive()
            if machine.scheduler == self._scheduler
            and machine.id not in self._parted
            and (machine.id in self._joined or machine.launched > overdue)
        ]

    def _require_room(self, wants: Sequence[Demand]) -> None:
        """If a new machine is smaller than it should be, so would each next one be."""
        joined = [machine for machine in self._workers() if machine.id in self._capacities]
        for size in {want.size for want in wants}:
            if any(size.fits(self._capacities[machine.id]) for machine in joined):
                continue
            for machine in (m for m in joined if m.id in self._roster.own):
                if size.fits(self._room(machine).capacity):
                    has = self._capacities[machine.id]
                    cause = (
                        f"a new {machine.type} has too little for an exec: {has.cpu:g} cores, "
                        f"{show_size(has.mem)} of memory and {show_size(has.disk)} of disk"
                    )
                    raise UnavailableError(cause, "use a base image that takes less room")

    def _may_serve(self, want: Demand) -> bool:
        rooms = map(self._room, self._workers())
        return any(
            want.size.fits(r.capacity) and not (r.is_spot and want.need == "steady") for r in rooms
        )

    def _room(self, machine: Machine) -> Room:
        offer = self._offers.by_name.get(machine.type)
        return Room(offer.capacity(machine.disk) if offer else Resources(0), machine.is_spot)
