"""Every route, tried by every kind of caller."""

import re
from collections import namedtuple
from pathlib import Path
from string import Template

import pytest
from markupsafe import Markup
from msgspec import msgpack

from dataspace.auth.model import Grant
from dataspace.catalog.refs import Ref
from dataspace.principal import ROLES
from dataspace_evaluator.core.digests import digest_of
from support.in_process import App, proof_in, submission

DATA = b"classified"
BLOB = digest_of(DATA)

# What a token gets whose prefix does not cover `a/...`:
DENIED, HIDDEN, FILTERED = 403, 404, None
WHOLE = "denied to every token that has a prefix"

Row = namedtuple("Row", "request role foreign body status", defaults=(DENIED, None, 200))
ROWS = [
    Row("GET /healthz", None, FILTERED),
    Row("GET /openapi.json", None, FILTERED),
    Row("GET /static/$stylesheet", None, FILTERED),
    Row("GET /login", None, FILTERED),
    Row("POST /login", None, FILTERED, {"token": "$spare"}, 303),
    Row("POST /logout", None, FILTERED, None, 303),
    Row("GET /metrics", "read", FILTERED),
    Row("GET /", "read", FILTERED),
    Row("GET /search?q=data", "read", FILTERED),
    Row("GET /names", "read", FILTERED),
    Row("GET /names/a/data", "read"),
    Row("GET /history/a/data", "read"),
    Row("GET /source/a/data", "read"),
    Row("GET /lineage/a/data", "read"),
    Row("GET /diff?old=a/data&new=a/sum", "read"),
    Row("GET /values/a/data", "read"),
    Row("GET /evaluate/a/sum", "read"),
    Row("POST /evaluate/a/sum", "read", DENIED, {"member": "Main", "proof": "$proof"}, 303),
    Row("GET /jobs", "read", FILTERED),
    Row("GET /jobs/$job", "read", HIDDEN),
    Row("POST /jobs/$job/cancel", "run", HIDDEN, {"proof": "$proof"}, 303),
    Row("GET names", "read", FILTERED),
    Row("GET search?q=data", "read", FILTERED),
    Row("GET overview", "read", FILTERED),
    Row("GET names/a/data", "read"),
    Row("POST names/a/data", "publish", DENIED, {"bundle": "$bundle", "through": ["a/data"]}),
    Row("POST candidates/a/data", "publish", DENIED, {"bundle": "$bundle", "through": ["a/data"]}),
    Row("GET versions/a/data", "read"),
    Row("GET history/a/data", "read"),
    Row("GET tags/a/data", "read"),
    Row("PUT tags/a/data", "publish", DENIED, {"tag": "prod"}),
    Row("DELETE tags/a/data?tag=prod", "publish", DENIED, None, 204),
    Row("PUT deprecations/a/data", "publish"),
    Row("DELETE deprecations/a/data", "publish"),
    Row("PUT retirements/a/old@1.0", "publish"),
    Row("GET lineage/a/data", "read"),
    Row("GET pins", "read", FILTERED),
    Row("GET pins?name=a/data", "read"),
    Row("PUT pins", "any token", FILTERED, {"holder": "other", "pins": []}, 204),
    Row("GET results/a/sum@1.0", "read"),
    Row("POST executions/a/sum@1.0", "read", DENIED, {"bundle": BLOB, "ids": [BLOB]}),
    Row("POST results/a/sum@1.0", "read", DENIED, {"params": BLOB}),
    Row("GET source/a/sum", "read"),
    Row("GET diff?old=a/data&new=a/sum", "read"),
    Row("GET values/a/sum?job=$job", "read"),
    Row("GET files/a/data", "read"),
    Row(f"GET blobs/{BLOB}?through=a/data", "read"),
    Row(f"GET blobs/{BLOB}/link?through=a/data", "read"),
    Row(f"GET blobs/{BLOB}/checksums?through=a/data", "read"),
    Row("POST blobs?through=a/data", "read", DENIED, msgpack.encode([BLOB])),
    Row("POST uploads/missing", "run", FILTERED, {"digests": [BLOB]}),
    Row(f"PUT uploads/{digest_of(b'new')}", "run", FILTERED, b"new", 204),
    Row("POST uploads", "run", FILTERED, msgpack.encode([b"new"])),
    Row("POST jobs", "read", DENIED, {"ref": "a/sum"}),
    Row("POST jobs", "run", DENIED, {"ref": "a/sum", "command": "run"}),
    Row("GET jobs", "read", FILTERED),
    Row("GET jobs/$job", "read", HIDDEN),
    Row("DELETE jobs/$job", "run", HIDDEN),
    Row("GET jobs/$job/logs", "read", HIDDEN),
    Row("GET issuer?id=0&nonce=0", None, FILTERED),
    Row("GET tokens", "admin", FILTERED),
    Row("POST tokens", "admin", DENIED, {"role": "read", "prefixes": ["a/data"]}),
    Row("POST tokens", "admin", WHOLE, {"role": "read"}),
    Row("DELETE tokens/$doomed", "admin", HIDDEN, None, 204),
    Row("GET grants", "admin", WHOLE),
    Row("PUT grants?prefix=a&grant=copy", "admin", WHOLE, None, 204),
    Row("DELETE grants?prefix=a&grant=copy", "admin", WHOLE, None, 204),
    Row("GET audit", "admin", FILTERED),
    Row("POST purges", "admin", DENIED, {"refs": ["a/data"]}),
    Row("POST purges", "admin", WHOLE, {"digests": [BLOB]}),
]


class Site:
    def __init__(self, private, public):
        self.private, self.public = private, public
        private.publish("a/old", b"old")
        private.publish("a/sum", "val Main = 1 + 1")
        version = private.publish("a/data", DATA)
        private.operator.catalog.set_pins("lock", {"a/data": version})
        self.tokens = {role: private.token(role) for role in ROLES}
        self.prefixed = {p: private.token("admin", p) for p in ("a", "b", "ab", "a/dat", "a/su")}
        self._blanks = {
            "bundle": version.bundle,
            "job": private.compute("a/sum", self.tokens["run"])["id"],
            "proof": proof_in(public.call("GET /evaluate/a/sum")),
            "spare": private.token("read"),
            "doomed": private.token("read", "a/data").split("_")[1],
            "stylesheet": next(Path(private.flask.static_folder).glob("*.css")).name,
        }

    def call(self, app, row, token=None):
        if row.request.startswith("DELETE"):
            app.operator.catalog.tag(Ref("a/data"), "prod", breaking=False)
            app.operator.access.set_grant(Grant("a", "copy"), is_given=True)
        body, kind = row.body, "data"
        if isinstance(body, dict):
            body = {key: self._filled(value) for key, value in body.items()}
            kind = "data" if " /" in row.request else "json"
        return app.call(self._filled(row.request), token, **{kind: body})

    def _filled(self, text):
        return Template(text).substitute(self._blanks) if isinstance(text, str) else text


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("site")
    with App(home) as private, App(home, public_read=True) as public:
        yield Site(private, public)


def test_every_route_has_a_row(site):
    urls = site.private.flask.url_map
    routes = {(r.rule, m) for r in urls.iter_rules() for m in r.methods - {"HEAD", "OPTIONS"}}
    tried = set()
    for method, path in (row.request.partition("?")[0].split() for row in ROWS):
        path = path if path.startswith("/") else f"/api/v1/{path}"
        tried.add((urls.bind("").match(path, method, return_rule=True)[0].rule, method))
    assert tried == routes


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.request[:40]} {row.role}")
def test_who_may_use_a_route(site, row):
    def status(app, token=None):
        return site.call(app, row, token).status_code

    assert status(site.private) == (401 if row.role else row.status)
    assert status(site.public) == (row.status if row.role in (None, "read") else 401)
    assert status(site.public, "ds_0_0") == (401 if row.role else row.status)
    least = ROLES.index(row.role) if row.role in ROLES else 0
    for rank, token in enumerate(site.tokens.values()):
        assert status(site.private, token) == (row.status if rank >= least else 403), ROLES[rank]
    own, *foreign = site.prefixed.values()
    assert status(site.private, own) == (403 if row.foreign is WHOLE else row.status)
    expected = {WHOLE: 403, FILTERED: row.status}.get(row.foreign, row.foreign)
    for answer in (site.call(site.private, row, token) for token in foreign):
        assert answer.status_code == expected
        secrets = ["a/data", "a/sum"] if row.foreign is FILTERED else [DATA.decode()]
        assert not any(secret in answer.text for secret in secrets)


def test_the_import_that_a_page_offers_is_valid(site):
    page = Markup(site.public.call("GET /names/a/sum").text).striptags()
    [imported] = submission(
        site.private.operator, "c", re.search(r"val m = make\(.*?\)", page)[0]
    ).imports
    assert imported.version == "a/sum@1.0"
