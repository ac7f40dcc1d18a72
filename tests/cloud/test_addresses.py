"""Where requests to S3 go, under each of AWS's settings. Nothing here is sent to AWS."""

from datetime import timedelta

import obstore
import pytest

from dataspace_evaluator.core import aws
from dataspace_evaluator.storage.s3.bucket import Bucket
from dataspace_evaluator.storage.s3.obstore_client import obstore_client
from support import cloud

OREGON = "https://s3.us-west-2.amazonaws.com"
HOSTED = "https://lab.s3.us-west-2.amazonaws.com/store/x"
LOCAL = "http://127.0.0.1:1"


@pytest.fixture
def settings(monkeypatch):
    def settings(variables):
        monkeypatch.delenv("AWS_ENDPOINT_URL")
        for name, value in (cloud.CREDENTIALS | {"AWS_REGION": "us-west-2"} | variables).items():
            monkeypatch.setenv(name, value)

    return settings


@pytest.mark.parametrize(
    ("variables", "url"),
    [
        ({}, HOSTED),
        ({"AWS_ENDPOINT_URL": OREGON}, f"{OREGON}/lab/store/x"),
        ({"AWS_ENDPOINT_URL_S3": OREGON + "/"}, None),
        ({"AWS_ENDPOINT_URL_S3": OREGON, "AWS_ENDPOINT_URL": LOCAL}, f"{OREGON}/lab/store/x"),
        ({"AWS_ENDPOINT": LOCAL}, f"{OREGON}/lab/store/x"),
        ({"AWS_ENDPOINT_URL_S3": LOCAL, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}, None),
        (
            {"AWS_ENDPOINT_URL": LOCAL, "AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"},
            f"{LOCAL}/lab/store/x",
        ),
    ],
)
def test_obstore_goes_to_the_bucket_or_is_not_used(settings, variables, url):
    settings(variables)
    store = obstore_client(aws.connect(), "lab", "")
    signed = store and obstore.sign(store, "GET", "store/x", timedelta(minutes=1))
    assert (signed and signed.partition("?")[0]) in (url, f"{OREGON}/lab/store/x")
    assert signed or not url


def test_a_signed_url_has_the_host_and_region_of_its_bucket(settings, monkeypatch):
    settings({})
    monkeypatch.setattr(aws.Aws, "region_of", lambda *_: "af-south-1")
    url = Bucket("s3://lab/store").signed_url("x", 60)
    assert url.startswith("https://lab.s3.af-south-1.amazonaws.com/store/x?")
    assert "%2Faf-south-1%2Fs3%2F" in url


def test_the_region_of_a_bucket_is_learned_once(s3, wire):
    def redirect(exchange):
        if "/eu-west-1/s3/" not in exchange.headers["Authorization"]:
            error = b"<Error><Code>PermanentRedirect</Code></Error>"
            return 301, error, [("x-amz-bucket-region", "eu-west-1")]
        return (
            (200, b"", [("x-amz-bucket-region", "eu-west-1")])
            if exchange.method == "HEAD"
            else None
        )

    s3.put("store/x", b"1")
    wire.spoil, bucket = redirect, Bucket(s3.url("store"))
    assert bucket.read("x") == b"1"
    wire.exchanges.clear()
    assert [bucket.read("x") for _ in range(5)] == [b"1"] * 5
    assert len(wire.exchanges) == 5
    assert "%2Feu-west-1%2Fs3%2F" in bucket.signed_url("x", 60)


@pytest.mark.parametrize(
    "profile",
    [
        "sso_start_url = https://127.0.0.1:1\nsso_region = us-east-1\n"
        "sso_account_id = 1\nsso_role_name = r",
        "login_session = arn:aws:iam::123456789012:user/ada",
        "credential_process = false",
    ],
)
def test_a_public_object_is_read_when_the_login_is_stale(cli, s3, profile, tmp_path, monkeypatch):
    (config := tmp_path / "config").write_text(f"[default]\n{profile}\n")
    policy = (
        '{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", '
        f'"Action": "s3:GetObject", "Resource": "arn:aws:s3:::{s3.name}/public"}}]}}'
    )
    s3.client.put_bucket_policy(Bucket=s3.name, Policy=policy)
    for name in ("public", "private"):
        (tmp_path / f"{name}.rf").write_text(f'val Main = file("{s3.put(name, b"1")}")')
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert cli.ok("run", tmp_path / "public.rf", "-o", "-") == "1"
    assert "log in again" in cli.fails("run", tmp_path / "private.rf")
