from contextlib import closing

import pytest

from dataspace_evaluator.storage import registry
from dataspace_evaluator.storage.database import Database
from support import toy_store


@pytest.fixture
def database(home):
    with closing(Database(str(home))) as database:
        yield database


@pytest.fixture
def toy_url(tmp_path, monkeypatch):
    """The URL of a new shared store, of a kind that is registered only for this test."""
    monkeypatch.setitem(registry.SHARED_STORES, "toy", toy_store.SCHEME)
    return f"toy://{tmp_path}/toy"


@pytest.fixture
def s3_url(s3):
    return s3.url("store")
