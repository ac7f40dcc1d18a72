"""The types of machine that a region has, and what they cost."""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from statistics import median
from typing import Any

from msgspec import DecodeError, Struct, json

from ...core.aws import Aws, AwsError, explained
from ...core.errors import UsageError
from ...model.execs import Resources
from ...storage.streams import replacing

GiB = 1 << 30
DISK_PRICE = 0.1 / 730
"""Dollars for a GiB of gp3 for an hour, in a dear region."""
THROUGHPUT_PRICE, IOPS_PRICE = 0.05 / 730, 0.006 / 730
"""Likewise for each MiB/s, and each operation a second, beyond what every disk has."""
BASE_THROUGHPUT, BASE_IOPS = 125, 3000
SYSTEM_DISK, MAX_DISK = 24 * GiB, 16384 * GiB
USABLE_DISK = 0.97
"""The file system keeps the rest."""

_FRESH_FOR = 3600.0
_FOR_WORKERS = re.compile(r"[cmr]([5-9]|[1-9][0-9])[agi]?\.[0-9]*x?large")
_FOR_SCHEDULERS = re.compile(r"(t3a?|t4g)\.(small|medium)")


class Offer(Struct, frozen=True):
    name: str
    cpus: int
    mem: int
    price: float
    """Dollars an hour, on demand."""
    spot_price: float
    is_price_known: bool

    def capacity(self, disk: int = MAX_DISK) -> Resources:
        """What execs can count on: the kernel, Docker and the worker take the rest."""
        room = int(USABLE_DISK * disk) - SYSTEM_DISK
        return Resources(self.cpus, int(0.92 * self.mem) - GiB // 2, room)

    def rate(self, disk: int, *, is_spot: bool = False) -> float:
        own = self.spot_price if is_spot else self.price
        return own + DISK_PRICE * disk / GiB + self.disk_speed_price

    @property
    def disk_speed_price(self) -> float:
        throughput, iops = disk_speed(self.cpus)
        return THROUGHPUT_PRICE * (throughput - BASE_THROUGHPUT) + IOPS_PRICE * (iops - BASE_IOPS)


class Offers(Struct, frozen=True):
    by_name: dict[str, Offer]

    def for_workers(self, only: list[str]) -> list[Offer]:
        if not only:
            return [offer for name, offer in self.by_name.items() if _FOR_WORKERS.fullmatch(name)]
        for name in (name for name in only if name not in self.by_name):
            raise UsageError(f"this region has no {architecture()} instance type `{name}`")
        return [self.by_name[name] for name in only]

    def for_schedulers(self) -> list[Offer]:
        found = (offer for name, offer in self.by_name.items() if _FOR_SCHEDULERS.fullmatch(name))
        return sorted(found, key=lambda offer: offer.price)


def disk_speed(cpus: int) -> tuple[int, int]:
    """Return the MiB/s and the operations a second to rent for a machine with so many cores."""
    throughput = min(max(BASE_THROUGHPUT * cpus // 4, BASE_THROUGHPUT), 1000)
    return throughput, min(max(250 * cpus, BASE_IOPS), 16_000)


def architecture() -> str:
    """That of this machine, for which images are resolved."""
    return "arm64" if os.uname().machine == "aarch64" else "x86_64"


def find_offers(aws: Aws, directory: str) -> Offers:
    """Asking takes several seconds, so the answer is kept in the directory for a while."""
    path = os.path.join(directory, f"{aws.region}-{architecture()}.json")
    with suppress(OSError, DecodeError), open(path, "rb") as kept:
        if time.time() - os.path.getmtime(path) < _FRESH_FOR:
            return json.decode(kept.read(), type=Offers)
    offers = _ask(aws)
    with replacing(os.fsencode(path)) as out:
        out.write(json.encode(offers))
    return offers


def _ask(aws: Aws) -> Offers:
    wanted = [{"Name": "processor-info.supported-architecture", "Values": [architecture()]}]
    what, found = "list the types of instance", {}
    types = list(aws.each("ec2.describe_instance_types", what, "InstanceTypes", Filters=wanted))
    prices, spot_prices = _prices(aws), _spot_prices(aws)
    for each in types:
        name, cpus = each["InstanceType"], each["VCpuInfo"]["DefaultVCpus"]
        mem = each["MemoryInfo"]["SizeInMiB"] << 20
        # A little over what the usual families cost in most regions.
        price = prices.get(name) or (0.05 * cpus + 0.006 * mem / GiB) / (3 if name[0] == "t" else 1)
        spot_price = min(median(spot_prices.get(name, [price])), price)
        found[name] = Offer(name, cpus, mem, price, spot_price, name in prices)
    return Offers(found)


def _prices(aws: Aws) -> dict[str, float]:
    """Empty if the user may not ask the Price List API."""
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
    with suppress(AwsError, KeyError, ValueError), explained("get prices"):
        products = aws.client("pricing", "us-east-1", is_optional=True).get_paginator(
            "get_products"
        )
        for text in products.paginate(ServiceCode="AmazonEC2", Filters=filters).search("PriceList"):
            product: Any = json.decode(text or "{}")
            for term in product["terms"].get("OnDemand", {}).values():
                for dimension in term["priceDimensions"].values():
                    if price := float(dimension["pricePerUnit"]["USD"]):
                        prices[product["product"]["attributes"]["instanceType"]] = price
    return prices


def _spot_prices(aws: Aws) -> dict[str, list[float]]:
    """In each zone."""
    now = {"StartTime": datetime.now(UTC), "ProductDescriptions": ["Linux/UNIX"]}
    prices: dict[str, list[float]] = {}
    with suppress(AwsError):
        for each in aws.each("ec2.describe_spot_price_history", "", "SpotPriceHistory", **now):
            prices.setdefault(each["InstanceType"], []).append(float(each["SpotPrice"]))
    return prices
