"""The instance types that a region has, and what they cost."""

import logging
import os
import re
import time
from datetime import UTC, datetime
from statistics import median
from typing import Any

from msgspec import DecodeError, Struct, json

from ...core.aws import Aws, best_effort
from ...core.errors import UsageError
from ...model.execs import Resources
from ...storage.streams import replacing

log = logging.getLogger(__name__)

GiB = 1 << 30
DISK_PRICE = 0.1 / 730
"""Dollars an hour for a GiB of gp3, in an expensive region."""
THROUGHPUT_PRICE = 0.05 / 730
"""Dollars an hour for each MiB/s beyond `BASE_THROUGHPUT`."""
IOPS_PRICE = 0.006 / 730
"""Dollars an hour for each operation a second beyond `BASE_IOPS`."""
BASE_THROUGHPUT = 125
BASE_IOPS = 3000
SYSTEM_DISK_BYTES = 24 * GiB
MAX_DISK_BYTES = 16384 * GiB
USABLE_DISK_FRACTION = 0.97
"""The part of a disk that the file system leaves for files."""

_CACHE_SECONDS = 3600.0
_WORKER_TYPES = re.compile(r"[cmr]([5-9]|[1-9][0-9])[agi]?\.[0-9]*x?large")
_SCHEDULER_TYPES = re.compile(r"(t3a?|t4g)\.(small|medium)")


class InstanceType(Struct, frozen=True):
    """A type of machine, with its prices in dollars an hour."""

    name: str
    cpus: int
    mem: int
    price: float
    """The price on demand."""
    spot_price: float
    is_price_known: bool
    """False if `price` is an estimate."""

    def capacity(self, disk: int = MAX_DISK_BYTES) -> Resources:
        """Return what execs can count on. The kernel, Docker and the worker take the rest."""
        usable_disk = int(USABLE_DISK_FRACTION * disk) - SYSTEM_DISK_BYTES
        return Resources(self.cpus, int(0.92 * self.mem) - GiB // 2, usable_disk)

    def hourly_cost(self, disk: int, *, is_spot: bool = False) -> float:
        """Return the cost of such a machine together with a disk of `disk` bytes."""
        machine_price = self.spot_price if is_spot else self.price
        return machine_price + DISK_PRICE * disk / GiB + self.disk_speed_price

    @property
    def disk_speed_price(self) -> float:
        throughput, iops = disk_speed(self.cpus)
        return THROUGHPUT_PRICE * (throughput - BASE_THROUGHPUT) + IOPS_PRICE * (iops - BASE_IOPS)


class PriceList(Struct, frozen=True):
    """The instance types of one region that have this machine's architecture."""

    by_name: dict[str, InstanceType]

    def for_workers(self, only: list[str]) -> list[InstanceType]:
        """Return the types named in `only`, or if it is empty, those of the usual families."""
        if not only:
            return self._matching(_WORKER_TYPES)
        if unknown := [name for name in only if name not in self.by_name]:
            raise UsageError(f"this region has no {architecture()} instance type `{unknown[0]}`")
        return [self.by_name[name] for name in only]

    def for_schedulers(self) -> list[InstanceType]:
        """Return the small types that can run Dask's scheduler, cheapest first."""
        return sorted(self._matching(_SCHEDULER_TYPES), key=lambda each: each.price)

    def _matching(self, pattern: re.Pattern[str]) -> list[InstanceType]:
        return [each for name, each in self.by_name.items() if pattern.fullmatch(name)]


def disk_speed(cpus: int) -> tuple[int, int]:
    """Return the MiB/s and the operations a second to rent for a machine with so many cores."""
    throughput = min(max(BASE_THROUGHPUT * cpus // 4, BASE_THROUGHPUT), 1000)
    return throughput, min(max(250 * cpus, BASE_IOPS), 16_000)


def architecture() -> str:
    """Return EC2's name for this machine's architecture, for which images are resolved."""
    return "arm64" if os.uname().machine == "aarch64" else "x86_64"


def load_price_list(aws: Aws, cache_directory: str) -> PriceList:
    """Return the region's prices. Asking AWS takes seconds, so they are cached for a while."""
    path = os.path.join(cache_directory, f"{aws.region}-{architecture()}.json")
    try:
        with open(path, "rb") as cached:
            if time.time() - os.path.getmtime(path) < _CACHE_SECONDS:
                return json.decode(cached.read(), type=PriceList)
    except (OSError, DecodeError) as error:
        log.debug("not using the cached prices: %s", error)
    prices = _fetch_price_list(aws)
    with replacing(os.fsencode(path)) as out:
        out.write(json.encode(prices))
    return prices


def _fetch_price_list(aws: Aws) -> PriceList:
    filters = [{"Name": "processor-info.supported-architecture", "Values": [architecture()]}]
    what = "list the types of instance"
    listed = list(aws.each("ec2.describe_instance_types", what, "InstanceTypes", Filters=filters))
    prices = _fetch_on_demand_prices(aws)
    spot_prices = _fetch_spot_prices(aws)
    by_name = {}
    for description in listed:
        name = description["InstanceType"]
        cpus = description["VCpuInfo"]["DefaultVCpus"]
        mem = description["MemoryInfo"]["SizeInMiB"] << 20
        price = prices.get(name) or _estimate_price(name, cpus, mem)
        by_name[name] = InstanceType(
            name=name,
            cpus=cpus,
            mem=mem,
            price=price,
            spot_price=min(median(spot_prices.get(name, [price])), price),
            is_price_known=name in prices,
        )
    return PriceList(by_name)


def _estimate_price(name: str, cpus: int, mem: int) -> float:
    """Return a little over what the usual families cost in most regions."""
    price = 0.05 * cpus + 0.006 * mem / GiB
    is_burstable = name.startswith("t")
    return price / 3 if is_burstable else price


def _fetch_on_demand_prices(aws: Aws) -> dict[str, float]:
    """Return each type's price, or none at all if the user may not call the Price List API."""
    terms = {
        "regionCode": aws.region,
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
    }
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": text} for name, text in terms.items()]
    prices = {}
    with best_effort("get prices", KeyError, ValueError):
        client = aws.client("pricing", "us-east-1", is_optional=True)
        pages = client.get_paginator("get_products").paginate(
            ServiceCode="AmazonEC2", Filters=filters
        )
        for text in pages.search("PriceList"):
            product: Any = json.decode(text or "{}")
            for term in product["terms"].get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    if price := float(dimension["pricePerUnit"]["USD"]):
                        prices[product["product"]["attributes"]["instanceType"]] = price
    return prices


def _fetch_spot_prices(aws: Aws) -> dict[str, list[float]]:
    """Return each type's current spot prices, one for each zone."""
    now = {"StartTime": datetime.now(UTC), "ProductDescriptions": ["Linux/UNIX"]}
    what = "get spot prices"
    prices: dict[str, list[float]] = {}
    with best_effort(what):
        for entry in aws.each("ec2.describe_spot_price_history", what, "SpotPriceHistory", **now):
            prices.setdefault(entry["InstanceType"], []).append(float(entry["SpotPrice"]))
    return prices
