"""Moves the files with obstore, and checks and keeps nothing."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from obstore.store import S3Store

store = S3Store("bench", prefix=os.environ["PREFIX"], client_options={"allow_http": True})


def up(name):
    store.put(name, Path("data", name))


def down(name):
    with open(f"copy/{name}", "wb") as out:
        out.writelines(store.get(name).stream())


os.makedirs("copy", exist_ok=True)
with ThreadPoolExecutor(16) as threads:
    list(threads.map({"up": up, "down": down}[sys.argv[1]], os.listdir("data")))
