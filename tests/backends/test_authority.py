"""A request reaches only the catalog that is bound to its caller."""

import re
from contextlib import closing
from pathlib import Path

import pytest

import dataspace.server
import dataspace_web
from dataspace import DeniedError, NotFoundError
from dataspace.api_requests import PurgeBody
from dataspace.auth.model import Grant
from dataspace.catalog.refs import Ref
from dataspace.evaluation.request import Request
from dataspace.evaluation.targets import parse_name
from dataspace.maintenance.owner_stores import OwnerStores
from dataspace.principal import Principal
from dataspace.server.context import RequestContext
from dataspace_evaluator.engine.progress import Progress
from support.in_process import App, submission

HIDDEN = DeniedError, NotFoundError


@pytest.fixture
def app(tmp_path):
    with App(tmp_path / "server") as app:
        for name in ("open/data", "secret/data"):
            app.publish(name, name.encode())
            app.operator.resolver.resolve(Ref(name))  # The owner's cache now has the name.
        yield app


@pytest.fixture
def reader(app):
    service = app.flask.extensions["dataspace"]
    principal = service.authenticate(app.token("read", "open"))
    with closing(RequestContext(service, principal)) as context:
        yield context


def test_a_principal_has_no_default_role():
    with pytest.raises(TypeError, match="role"):
        Principal("ada")


@pytest.mark.parametrize(
    "look_up",
    [
        lambda context, name: context.catalog.resolve(Ref(name)),
        lambda context, name: context.stores.catalog.resolve(Ref(name)),
        lambda context, name: context.stores.catalog_cache.resolve(Ref(name)),
        lambda context, name: context.stores.resolver.resolve(Ref(name)),
        lambda context, name: context.stores.loader().load(f"dataspace://{name}"),
        lambda context, name: context.backend.resolve(Ref(name)),
        lambda context, name: context.backend.describe(parse_name(name)),
    ],
)
def test_every_way_to_a_name_is_bound_to_the_caller(reader, look_up):
    assert look_up(reader, "open/data")
    with pytest.raises(HIDDEN):
        look_up(reader, "secret/data")


def test_a_reader_cannot_use_the_backend_to_change_or_run_anything(app, reader):
    backend = reader.backend
    assert not isinstance(backend.stores, OwnerStores)
    with pytest.raises(DeniedError):
        backend.commit(submission(app.operator, "open/data", b"other"))
    with pytest.raises(DeniedError):
        backend.purge(PurgeBody(refs=["open/data"], confirmed=["open/data@1.0"]))
    with pytest.raises(DeniedError):
        backend.evaluate(Request("get", backend.describe(parse_name("open/data"))), Progress())
    assert [(v.number, v.state) for v in app.operator.catalog.versions("open/data")] == [
        ("1.0", "")
    ]


def test_grants_are_read_only_by_asking_for_the_owners_authority(app, reader):
    app.operator.access.set_grant(Grant("open", "network"), is_given=True)
    with pytest.raises(DeniedError):
        reader.access.grants_of("open/data")
    assert reader.backend.grants_as_owner("open/data") == {"network"}


def test_no_code_that_serves_a_request_names_the_owner():
    packages = (Path(package.__file__).parent for package in (dataspace.server, dataspace_web))
    sources = [path for package in packages for path in package.rglob("*.py")]
    pattern = re.compile(r"\bowner\(|OwnerStores|owner_stores|open_backend")
    assert sources
    assert [path.name for path in sources if pattern.search(path.read_text())] == []
