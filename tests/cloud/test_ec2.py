"""Renting machines, from moto. `support.ec2` makes its instances real."""

import base64
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import tomllib
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from dataspace_evaluator.clusters.ec2 import iam, pricing, security_group
from dataspace_evaluator.clusters.ec2.deployment import Deployment, cluster_name, read_deployment
from dataspace_evaluator.clusters.ec2.machines import Machines
from dataspace_evaluator.clusters.ec2.startup import startup_script
from dataspace_evaluator.core import aws as connection
from dataspace_evaluator.runtimes.oci.registry_logins import login_for
from dataspace_evaluator.storage.s3.bucket import Bucket
from support import ROOT, cloud, debian, ec2, write
from support.cloud import refusal
from support.engine import as_json, docker, one_exec, run_counted, started, wait_for
from support.registry import Repository, serve_http, tools_layer

_prices = {}


@pytest.fixture
def setup(cli, aws, s3, home):
    """Sets a cluster up with these options, and returns its name."""
    (home / "prices").mkdir(parents=True)
    write({home / "prices" / name: data for name, data in _prices.items()})

    def setup(*options):
        url = s3.url("store")
        cli.ok("cluster", "setup", "--repository", url, "--allow", "127.0.0.0/8", *options)
        return cluster_name(Bucket(url))

    yield setup
    _prices.update(
        {path.name: path.read_bytes() for path in home.glob("prices/*")}
    )  # moto is slow.


@pytest.fixture
def region(setup, moto, minio, tmp_path):
    def region(*options, image=None):
        name = setup("--instance-type", "c5.large", *options)
        return ec2.Region(moto, minio, name, tmp_path / "instances", image)

    return region


@pytest.fixture
def api(moto, aws, monkeypatch):
    """Stands between the client and moto."""
    with cloud.Wire(moto) as wire:
        monkeypatch.setenv("AWS_ENDPOINT_URL", wire.url)
        wire.asked = lambda action: [
            f for e in wire.exchanges if (f := form(e)).get("Action") == action
        ]
        yield wire


def form(exchange):
    return dict(parse_qsl(exchange.body.decode(errors="replace")))


@pytest.fixture
def pushed(registry, docker_engine):
    (repository := Repository(registry, base=tools_layer())).image("1", tag="1")
    yield f"{repository.name}:1"
    subprocess.run(["docker", "rmi", "--force", *repository.engine_ids], capture_output=True)


PINNED = "127.0.0.1:1/never/pulled@sha256:" + "0" * 64


def test_the_montage_runs_on_machines_that_are_rented_lost_and_given_back(
    cli, region, registry, docker_engine, another_machine
):
    debian.require(
        "fonts-dejavu-core", "imagemagick", python := f"python3.{sys.version_info.minor}-venv"
    )
    if not list(ec2.WHEELS.glob("distributed-*")):
        pytest.skip("needs `pip download --dest .venv/server-wheels -c constraints.txt .`")
    shutil.copytree(ROOT / "examples/montage", ".", dirs_exist_ok=True)
    montage = "montage.rf", "-image", (name := f"{registry}/montage:1")
    with debian.base_image(["fonts-dejavu-core", "imagemagick"]) as base:
        docker("build", "--force-rm", "--network=none", f"--build-arg=BASE={base}", "-t", name, ".")
        docker("push", name)
        another_machine("laptop")
        cli.ok("run", *montage, "-o", "expected.png")
        docker("rmi", name)
    another_machine("home")
    uploading, all_are_busy = [], threading.Event()

    def lose_the_first_once_all_are_busy(instance, exchange):
        if exchange.method == "PUT" and "/blobs/" in exchange.path:
            uploading.extend([instance] * (instance not in uploading))
            all_are_busy.set() if len(uploading) == 3 else all_are_busy.wait(100)
            if instance is uploading[0]:
                machines.take_back(instance)
                return 503, b""
        return None

    with debian.base_image([python]) as base, region("--idle", "6s", image=base) as machines:
        machines.spoil = lose_the_first_once_all_are_busy
        outcome = cli("run", *montage, "-o", "sheet.png", "--report", "report.json")
        assert outcome.status == 0, outcome.err
        assert Path("sheet.png").read_bytes() == Path("expected.png").read_bytes()
        report = json.loads(Path("report.json").read_text())
        assert (report["executed"], report["retried"], report["dollars"] > 0) == (7, 2, True)
        assert (
            "starting 3 spot machines" in outcome.err,
            "machines: about $0.0" in outcome.err,
        ) == (True, True)

        wait_for(lambda: not machines.listed("pending", "running"), seconds=180)
        assert [i for i in machines.instances.values() if not i.has_powered_off] == uploading[:1]
        launched = len(machines.listed("terminated"))
        another_machine()
        assert run_counted(cli, *montage, "-o", "again.png") == (0, 7, 0)
        assert Path("again.png").read_bytes() == Path("expected.png").read_bytes()
        assert len(machines.listed("pending", "running", "terminated")) == launched
    subprocess.run(
        ["docker", "rmi", *docker("images", "-q", f"{registry}/montage").split()],
        capture_output=True,
    )


def test_a_warm_cluster_is_used_again_until_it_is_taken_down(cli, region, pushed):
    with region() as machines:
        for number in (1, 2):
            write({"main.rf": one_exec(f"echo {number} > {{{{out}}}}", image=pushed)})
            assert cli.ok("run", "main.rf", "-o", "-") == str(number)
        listed = [(m["job"], m["market"]) for m in as_json(cli, "cluster", "status")]
        assert sorted(listed) == [("scheduler", "on-demand"), ("worker", "spot")]
        assert "c5.large" in cli.ok("cluster", "status")
        assert "ended 2 machines" in cli("cluster", "down").err
        assert (machines.listed(), cli("cluster", "status").err) == ([], "no machine is running\n")


def test_machines_end_themselves_when_their_client_falls_silent(cli, region, pushed):
    write({"main.rf": one_exec("echo begun; sleep 600; : {{out}}", image=pushed)})
    with region("--idle", "2s") as machines:
        with started("run", "main.rf") as run:
            wait_for(lambda: cli("logs").out == "begun\n")
            run.send_signal(signal.SIGSTOP)  # Worse than killed, since its connections stay open.
            try:
                wait_for(lambda: not machines.listed(), seconds=100)
            finally:
                run.kill()
        assert [instance.has_powered_off for instance in machines.instances.values()] == [
            True,
            True,
        ]


def test_a_notice_is_acted_on_and_repeated_loss_ends_in_a_machine_on_demand(cli, region, pushed):
    def lose(instance, exchange):
        if instance.is_spot and exchange.method == "PUT" and "/blobs/" in exchange.path:
            instance.is_interrupted = True
            time.sleep(2)
            machines.take_back(instance)
            return 503, b""
        return None

    write({"main.rf": one_exec("echo done > {{out}}", image=pushed)})
    with region() as machines:
        machines.spoil = lose
        outcome = cli("run", "main.rf", "-o", "-")
        assert (outcome.out, outcome.err.count("was taken back by EC2; starting again")) == (
            "done\n",
            2,
        ), outcome.err
        assert [worker.is_spot for worker in machines.workers] == [True, True, False]


def test_a_machine_waits_for_a_slow_upload(cli, region, pushed, wire):
    script, before = "wc -c < {{f}} > {{out}}", 'val f = file("big")'
    effect = one_exec(script, image=pushed, before=before, options="effect := true")
    write({"main.rf": effect, "big": "b" * 2_000_000})
    with region("--idle", "2s") as machines:
        wire.spoil = lambda e: time.sleep(7) if len(e.body) == 2_000_000 else None
        assert (cli.ok("run", "main.rf", "-o", "-"), len(machines.workers)) == ("2000000", 1)


def test_a_machine_with_less_room_than_it_should_have_is_not_rented_again(cli, region):
    disk = shutil.disk_usage(".").total
    write({"main.rf": one_exec(": {{out}}", image=PINNED, options=f"disk := {disk}")})
    with region() as machines:
        assert "a new c5.large has too little for an exec" in cli.fails("run", "main.rf")
        assert len(machines.workers) == 1


def test_a_machine_that_ec2_does_not_know_keeps_no_other_alive(api, s3):
    ended = []

    def all_or_none(exchange):
        ids = [id for field, id in form(exchange).items() if field.startswith("InstanceId.")]
        if "i-unknown" in ids or len(api.exchanges) == 1:
            return refusal(400, "InvalidInstanceID.NotFound")(exchange)
        ended.extend(ids)
        return 200, b"<TerminateInstancesResponse/>"

    api.spoil, machines = all_or_none, Machines(Bucket(s3.url("store")), Deployment())
    machines.terminate(["i-new"])
    machines._terminate(["i-1", "i-unknown", "i-2"], pauses=())
    assert ended == ["i-new", "i-1", "i-2"]


def test_the_start_up_script_tries_dnf_again(s3, tmp_path):
    programs = {"dnf": "echo >> tries; test -e locked; s=$?; : > locked; exit $s", "sleep": ":"}
    programs["poweroff"] = ": > off"
    write({f"bin/{name}": f"#!/bin/sh\n{text}\n" for name, text in programs.items()})
    for path in Path("bin").iterdir():
        path.chmod(0o755)
    for name in ("bash", "mkdir", "timeout"):
        Path("bin", name).symlink_to(shutil.which(name))
    script = startup_script(Bucket(s3.url("store")), Deployment(), "")
    env = {"PATH": os.path.abspath("bin"), "DATASPACE_HOME": os.getcwd()}
    said = subprocess.run(["bin/bash", "-c", script], env=env, capture_output=True).stderr
    assert (Path("tries").read_text(), b"python3" in said, Path("off").exists()) == (
        "\n\n",
        True,
        True,
    )


def no_capacity(market, code="InsufficientInstanceCapacity"):
    error = f"<errorCode>{code}</errorCode><errorMessage>none left</errorMessage>"
    answer = f"<CreateFleetResponse><errorSet><item>{error}</item></errorSet></CreateFleetResponse>"

    def spoil(exchange):
        asked = form(exchange).get("TargetCapacitySpecification.DefaultTargetCapacityType")
        return (200, answer.encode()) if asked and market in (asked, "any") else None

    return spoil


def test_throttling_and_a_lack_of_spot_machines_end_in_the_right_result(cli, api, region, pushed):
    write({"main.rf": one_exec("echo done > {{out}}", image=pushed)})
    throttle = refusal(503, "RequestLimitExceeded")
    with region() as machines:
        api.spoil = lambda e: throttle(e) if len(api.exchanges) % 4 == 0 else no_capacity("spot")(e)
        outcome = cli("run", "main.rf", "-o", "-")
        assert (outcome.out, "too few spot machines: none left" in outcome.err) == (
            "done\n",
            True,
        ), outcome.err
        assert [worker.is_spot for worker in machines.workers] == [False]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (no_capacity("any"), "has had no machine to give"),
        (
            lambda e: (
                refusal(403, "UnauthorizedOperation")(e) if b"CreateFleet" in e.body else None
            ),
            "cannot launch machines",
        ),
        (
            lambda e: refusal(400, "RequestExpired")(e) if b"Describe" in e.body else None,
            "credentials have expired",
        ),
        (
            no_capacity("any", "AuthFailure.ServiceLinkedRoleCreationNotPermitted"),
            "aws iam create-service-linked-role",
        ),
        (
            lambda e: (
                refusal(400, "InvalidSubnetID.NotFound")(e) if b"CreateFleet" in e.body else None
            ),
            "error: cannot launch machines",
        ),
        (lambda _: None, "did not answer within 2.0s"),
    ],
)
def test_launches_that_come_to_nothing_stop_with_the_cause(cli, api, setup, fault, message):
    setup("--boot", "2s")
    write({"main.rf": one_exec(": {{out}}", image=PINNED)})
    api.spoil = fault
    assert message in cli.fails("run", "main.rf")
    api.spoil = lambda _: None
    assert as_json(cli, "cluster", "status") == []


def test_a_machine_that_cannot_start_says_why(cli, region, aws):
    write({"main.rf": one_exec(": {{out}}", image=PINNED)})
    with region() as machines:
        aws("ssm").delete_parameter(Name=f"/dataspace/{machines.cluster}/key")
        said = cli.fails("run", "main.rf")
        assert ("ended before it was ready" in said, "ParameterNotFound" in said) == (True, True), (
            said
        )
        assert machines.listed() == []


def stumbling(times):
    """Makes Dask's first starts fail, once it is listening."""
    return f"""
from distributed.node import ServerNode
faults, start_services = [OSError("stumbled")] * {times}, ServerNode.start_services
def stumble(*args):
    if faults:
        raise faults.pop()
    start_services(*args)
ServerNode.start_services = stumble"""


def test_a_start_that_fails_by_chance_does_not_end_the_run(cli, region, pushed):
    write({"main.rf": one_exec("echo done > {{out}}", image=pushed)})
    with region() as machines:
        machines.prelude = lambda new: (
            "exit(1)" if new.is_worker and not machines.workers else stumbling(times=1)
        )
        outcome = cli("run", "main.rf", "-o", "-")
        assert (outcome.out, len(machines.instances)) == ("done\n", 3), outcome.err
        assert f"{machines.workers[0].id} ended before it was ready" in outcome.err


@pytest.mark.parametrize("node", ["Worker", "Scheduler"])
def test_what_keeps_dask_from_starting_is_told(cli, region, node):
    write({"main.rf": one_exec(": {{out}}", image=PINNED)})
    with region() as machines:
        machines.prelude = lambda new: stumbling(times=99 * (new.is_worker == (node == "Worker")))
        assert f"{node} failed to start. OSError('stumbled')" in cli.fails("run", "main.rf")
        assert len(machines.workers) <= 2


def test_launches_are_encrypted_hold_no_secret_and_stay_under_the_cap(cli, api, setup, aws):
    key = aws("kms").create_key()["KeyMetadata"]
    name = setup("--boot", "2s", "--max-dollars-per-hour", "4", "--kms-key", key["KeyId"])
    function = one_exec("echo {{n}} > {{out}}", image=PINNED, options="cpu := 4, mem := 30 * GiB")
    write(
        {
            "main.rf": function.replace("val Main", "func f(n int)")
            + "\nval Main = [f(n) | n <- range(0, 50)]"
        }
    )
    cli.fails("run", "main.rf")
    secret = aws("ssm").get_parameter(Name=f"/dataspace/{name}/key", WithDecryption=True)[
        "Parameter"
    ]
    for template in (templates := api.asked("CreateLaunchTemplate")):
        given = {
            field.removeprefix("LaunchTemplateData."): value for field, value in template.items()
        }
        script = base64.b64decode(given["UserData"]).decode()
        assert not any(
            text in script for text in ("testing123", *secret["Value"].split("\n")[1:-1])
        )
        assert (
            given["BlockDeviceMapping.1.Ebs.Encrypted"],
            given["BlockDeviceMapping.1.Ebs.KmsKeyId"],
        ) == ("true", key["Arn"])
        assert (
            given["InstanceInitiatedShutdownBehavior"],
            given["MetadataOptions.HttpTokens"],
        ) == ("terminate", "required")
    assert len(templates) == len(api.asked("DeleteLaunchTemplate")) >= 2
    prices = pricing.load_price_list(connection.connect(), "../home/prices").by_name
    most = 0
    for asked in api.asked("CreateFleet"):
        types, zones = (
            {v for f, v in asked.items() if f.endswith(end)}
            for end in (".InstanceType", ".SubnetId")
        )
        most += int(asked["TargetCapacitySpecification.TotalTargetCapacity"]) * max(
            prices[t].price for t in types
        )
        assert (len(types) > 1, len(zones) > 1) == (True, True)
    assert 2.5 < most <= 4


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (PINNED, "mem := 100 * TiB", "no type of machine has 1 cores and 100 TiB"),
        (PINNED, "cpu := 100000", "no type of machine has"),
        (PINNED, "disk := 100 * TiB", "no type of machine has"),
        (PINNED, "mem := 1400 * GiB", "under the cap of $10 an hour"),
        (None, "", "is only on this machine"),
    ],
)
def test_what_no_machine_could_run_fails_at_once(cli, api, setup, image, name, options, message):
    setup()
    write({"main.rf": one_exec(": {{out}}", image=name or image, options=options)})
    assert message in cli.fails("run", "main.rf")
    assert api.asked("CreateFleet") == []


def test_no_machine_starts_for_a_host_exec_or_a_plan(cli, api, setup):
    setup()
    api.exchanges.clear()
    write(
        {
            "main.rf": one_exec("echo here > {{out}}"),
            "imaged.rf": one_exec(": {{out}}", image=PINNED),
        }
    )
    assert (cli.ok("run", "main.rf", "-o", "-"), "1 would run" in cli.ok("plan", "imaged.rf")) == (
        "here",
        True,
    )
    assert api.exchanges == []


def simulation(decision):
    def spoil(exchange):
        if (asked := form(exchange)).get("Action") != "SimulatePrincipalPolicy":
            return None
        result = f"<EvalActionName>{asked['ActionNames.member.1']}</EvalActionName><EvalDecision>{decision(asked['ResourceArns.member.1'])}</EvalDecision>"
        results = f"<EvaluationResults><member>{result}</member></EvaluationResults>"
        return (
            200,
            f"<R><SimulatePrincipalPolicyResult>{results}</SimulatePrincipalPolicyResult></R>".encode(),
        )

    return spoil


def test_access_is_checked_before_a_fleet_starts(cli, api, setup, aws, s3):
    aws("iam").create_role(RoleName=s3.name, AssumeRolePolicyDocument="{}")
    api.spoil = simulation(lambda resource: "implicitDeny" if "/lab/" in resource else "allowed")
    setup("--role", s3.name)
    assert aws("iam").list_role_policies(RoleName=s3.name)["PolicyNames"] == []
    write(
        {
            "main.rf": one_exec(
                "cat {{f}} > {{out}}",
                image=PINNED,
                before=f'val f = file("{s3.put("lab/a", b"")}")',
            )
        }
    )
    assert "may not read s3://" in cli.fails("run", "main.rf")
    api.spoil = simulation(lambda resource: "implicitDeny" if "blobs" in resource else "allowed")
    for command in (["run", "main.rf"], ["cluster", "setup"]):
        assert "may not s3:GetObject" in cli.fails(*command)
    assert api.asked("CreateFleet") == []


def test_setup_shows_what_it_makes_and_makes_it_once(cli, aws, s3, moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    aws = partial(aws, region="eu-west-1")
    aws("s3").create_bucket(
        Bucket=s3.name, CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    write({"dataspace.toml": "# Ours.\nfrozen = false"})
    options = "--table", s3.name, "--source", s3.url("runs")
    planned = cli.ok("cluster", "setup", *options, "--dry-run")
    assert all(word in planned for word in ("bucket", "table", "role", "security group", "TLS key"))
    assert aws("dynamodb").list_tables()["TableNames"] == []
    assert cli.ok("cluster", "setup", *options).startswith(planned)
    assert cli.ok("cluster", "setup") == ""
    url = "s3://dataspace-123456789012-eu-west-1"
    assert tomllib.loads(Path("dataspace.toml").read_text()) == {
        "frozen": False, "repository": url, "assoc": f"dynamodb://{s3.name}", "cluster": "ec2"
    }  # fmt: skip

    name = cluster_name(Bucket(url))
    statements = aws("iam").get_role_policy(RoleName=name, PolicyName="dataspace")[
        "PolicyDocument"
    ]["Statement"]
    allowed = {
        (action, r.split(":::")[-1])
        for s in statements
        for action in s["Action"]
        for r in s["Resource"]
    }
    assert not any("*" in action or resource.startswith("*") for action, resource in allowed)
    assert {r.partition("/")[2] for a, r in allowed if a == "s3:PutObject"} == {
        "blobs/*",
        "cluster/machines/*",
    }
    assert ("s3:GetObject", f"{s3.name}/runs/*") in allowed

    def networks():
        [group] = aws("ec2").describe_security_groups(GroupNames=[name])["SecurityGroups"]
        return [each["CidrIp"] for rule in group["IpPermissions"] for each in rule["IpRanges"]]

    assert networks() == []
    with serve_http(lambda _: (200, {}, b"198.51.100.7\n")) as host:
        monkeypatch.setattr(security_group, "OWN_ADDRESS_URL", f"http://{host}")
        security_group.authorize_this_machine(connection.connect(), read_deployment(Bucket(url)))
    assert (cli.ok("cluster", "setup"), networks()) == ("", ["198.51.100.7/32"])
    cli.ok("cluster", "down")
    assert networks() == []
    for network in ("10.0.0.0/8", "203.0.113.0/24"):
        cli.ok("cluster", "setup", "--allow", network)
        assert networks() == [network]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--allow 0.0.0.0/0", "much of the world"),
        ("--allow lab", "is not a network"),
        ("--subnet subnet-12345678", "InvalidSubnetID.NotFound"),
        ("--role absent", "has no role absent"),
        ("--source no-such-bucket", "NoSuchBucket"),
        ("--kms-key alias/absent", "cannot use the key"),
        ("--instance-type c5.lrge", "no x86_64 instance type `c5.lrge`"),
        ("--image-id ami-12345678", "base image"),
        ("--max-dollars-per-hour nan", "must be more than 0"),
        ("--boot 0", "must be more than 0"),
        ("--idle soon", "not a length of time"),
    ],
)
def test_setup_makes_nothing_if_a_choice_is_wrong(cli, setup, s3, options, message):
    assert message in cli("cluster", "setup", "--repository", s3.url("store"), *options.split()).err
    assert (s3.names(), Path("dataspace.toml").exists()) == ([], False)


def test_setup_takes_one_subnet_in_a_zone(cli, aws, s3):
    vpc = aws("ec2").create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    make = partial(aws("ec2").create_subnet, VpcId=vpc, AvailabilityZone="us-east-1a")
    subnets = [make(CidrBlock=f"10.0.{n}.0/24")["Subnet"]["SubnetId"] for n in (1, 2)]
    setup = "cluster", "setup", "--repository", s3.url("store"), "--allow", "127.0.0.0/8"
    assert "are in us-east-1a" in cli(*setup, *(f"--subnet={id}" for id in subnets)).err
    cli.ok(*setup, *[f"--subnet={subnets[0]}"] * 2)


def test_prices_come_from_the_price_list(api, tmp_path):
    dimensions = {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": "0.0850000000"}}}}}
    product = {
        "product": {"attributes": {"instanceType": "c5.large"}},
        "terms": {"OnDemand": dimensions},
    }
    pages = iter([{"PriceList": [], "NextToken": "more"}, {"PriceList": [json.dumps(product)]}])
    api.spoil = lambda e: (
        (200, json.dumps(next(pages)).encode()) if b"ServiceCode" in e.body else None
    )
    found = pricing.load_price_list(connection.connect(), str(tmp_path)).by_name
    assert (
        found["c5.large"].price,
        found["c5.large"].is_price_known,
        found["m5.large"].is_price_known,
    ) == (0.085, True, False)


def test_ecr_is_logged_in_to_with_aws_credentials(aws, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", os.getcwd())
    assert login_for("123456789012.dkr.ecr.eu-west-1.amazonaws.com").keys() == {
        "username",
        "password",
    }
    assert login_for("123456789012.dkr.ecr.eu-west-1.amazonaws.com.example.org") == {}


def test_an_organizations_denial_is_not_taken_for_the_roles(cli, api, setup, aws, s3):
    aws("iam").create_role(RoleName=s3.name, AssumeRolePolicyDocument="{}")
    detail = "<AllowedByOrganizations>false</AllowedByOrganizations>"
    detail = f"<OrganizationsDecisionDetail>{detail}</OrganizationsDecisionDetail></member>"

    def spoil(exchange):
        answer = simulation(lambda _: "explicitDeny")(exchange)
        return answer and (200, answer[1].replace(b"</member>", detail.encode()))

    api.spoil = spoil
    setup("--role", s3.name)
    iam.check_source(connection.connect(), read_deployment(Bucket(s3.url("store"))), s3.url("a"))
    asked = api.asked("SimulatePrincipalPolicy")
    assert {a["ContextEntries.member.1.ContextKeyValues.member.1"] for a in asked} == {"us-east-1"}


def test_the_role_may_use_the_keys_of_its_buckets(cli, aws, s3, moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto)
    keys = {}
    for bucket, field in ((s3.name, "Arn"), (source := f"{s3.name}-source", "KeyId")):
        keys[bucket] = (key := aws("kms").create_key()["KeyMetadata"])["Arn"]
        default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": key[field]}
        rules = {"Rules": [{"ApplyServerSideEncryptionByDefault": default}]}
        aws("s3").create_bucket(Bucket=bucket)
        aws("s3").put_bucket_encryption(Bucket=bucket, ServerSideEncryptionConfiguration=rules)
    cli.ok("cluster", "setup", "--repository", s3.url("store"), "--source", f"{source}/reads/")
    assert cli.ok("cluster", "setup") == ""
    name = cluster_name(Bucket(s3.url("store")))
    policy = aws("iam").get_role_policy(RoleName=name, PolicyName="dataspace")["PolicyDocument"]
    allowed = {" ".join(each["Action"]): each["Resource"] for each in policy["Statement"]}
    assert allowed["kms:Decrypt kms:GenerateDataKey"] == [keys[s3.name]]
    assert allowed["kms:Decrypt"] == [keys[source]]
    assert allowed["s3:GetObject s3:GetObjectVersion"] == [f"arn:aws:s3:::{source}/reads/*"]


@pytest.mark.parametrize("architecture", ["x86_64", "arm64"])
def test_a_base_image_must_suit_and_gets_room(cli, api, setup, s3, architecture):
    root = "<deviceName>/dev/sda1</deviceName><ebs><volumeSize>30</volumeSize></ebs>"
    item = (
        f"<imageId>ami-1</imageId><architecture>{architecture}</architecture><rootDeviceName>"
        f"/dev/sda1</rootDeviceName><blockDeviceMapping><item>{root}</item></blockDeviceMapping>"
    )
    answer = 200, f"<R><imagesSet><item>{item}</item></imagesSet></R>".encode()
    api.spoil = lambda e: answer if b"DescribeImages" in e.body else no_capacity("any")(e)
    if architecture != pricing.architecture():
        said = cli("cluster", "setup", "--repository", s3.url("store"), "--image-id", "ami-1").err
        assert f"is for {architecture}" in said
        return
    setup("--image-id", "ami-1", "--boot", "1s")
    write({"main.rf": one_exec(": {{out}}", image=PINNED)})
    cli.fails("run", "main.rf")
    disk = "LaunchTemplateData.BlockDeviceMapping.1.Ebs."
    [template] = api.asked("CreateLaunchTemplate")
    assert (template[disk + "VolumeSize"], template[disk + "Throughput"]) == ("30", "125")


@pytest.mark.parametrize(
    ("status", "code", "warning"),
    [
        (400, "InvalidParameterCombination", "m7i-flex.large"),
        (403, "UnauthorizedOperation", "Unauth"),
    ],
)
def test_setup_warns_of_a_launch_that_would_be_refused(cli, api, setup, status, code, warning):
    setup()
    assert [asked["DryRun"] for asked in api.asked("RunInstances")] == ["true"]
    assert "warning" not in cli("cluster", "setup").err
    api.spoil = lambda e: refusal(status, code)(e) if b"RunInstances" in e.body else None
    assert warning in cli("cluster", "setup").err


def test_the_oldest_client_makes_room_in_the_security_group(cli, aws, s3, monkeypatch):
    cli.ok("cluster", "setup", "--repository", s3.url("store"))
    deployment, addresses = read_deployment(Bucket(s3.url("store"))), iter([1, 2, 3, 3, 4])
    monkeypatch.setattr(security_group, "MAX_CLIENT_RULES", 3)
    with serve_http(lambda _: (200, {}, b"198.51.100.%d" % next(addresses))) as host:
        monkeypatch.setattr(security_group, "OWN_ADDRESS_URL", f"http://{host}")
        for _ in range(5):
            security_group.authorize_this_machine(connection.connect(), deployment)
    admitted = security_group.authorized_networks(connection.connect(), deployment.security_group)
    assert sorted(admitted) == [f"198.51.100.{n}/32" for n in (2, 3, 4)]
