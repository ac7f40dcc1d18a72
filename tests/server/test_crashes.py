"""A server that is killed loses nothing that it acknowledged."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from random import Random

import pytest

from dataspace import Client, UnavailableError
from support.server import Server

CLIENTS, KILLS, BETWEEN_KILLS = 50, 2, 30


@pytest.mark.service
@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_no_acknowledged_version_is_lost(request, tmp_path, database):
    url = "" if database == "sqlite" else request.getfixturevalue("new_postgres_database")()
    acknowledged, interrupted, done = [], [], threading.Event()

    def publish_and_fetch(number):
        client, random = Client(server.url, token, tmp_path / f"home{number}"), Random(number)
        for attempt in count():
            if done.is_set():
                return
            path = tmp_path / f"{number}-{attempt}"
            path.write_bytes(random.randbytes(random.choice([100, 100_000])))
            try:
                acknowledged.append((client.publish(f"data/{number % 10}", path), path))
                check(client, *random.choice(acknowledged))
            except UnavailableError:
                interrupted.append(number)
                done.wait(1)

    def check(client, version, path):
        assert Path(client.get(version)).read_bytes() == path.read_bytes()

    def wait_for_versions():
        wanted, deadline = len(acknowledged) + BETWEEN_KILLS, time.monotonic() + 60
        while len(acknowledged) < wanted and not any(client.done() for client in clients):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with Server(tmp_path / "server", database=url) as server:
        token = server.token("publish")
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = [threads.submit(publish_and_fetch, number) for number in range(CLIENTS)]
            try:
                for _ in range(KILLS):
                    wait_for_versions()
                    server.kill()
                    server.start()
                wait_for_versions()
            finally:
                done.set()
        for client in clients:
            client.result()
        assert interrupted
        newcomer = Client(server.url, token, tmp_path / "newcomer")
        for version, path in acknowledged:
            check(newcomer, version, path)
