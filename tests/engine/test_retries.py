"""Failures that need not happen twice, brought about for real."""

import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from dataspace_evaluator.core import platform
from support import write
from support.engine import as_json, module, one_exec, run_counted, until

pytestmark = pytest.mark.usefixtures("no_pauses")


def hog(megabytes):
    """`tail` holds a line until it ends."""
    return f"head -c {megabytes}M /dev/zero | tail -n 1 | wc -c"


def states(cli):
    return [each["state"] for each in as_json(cli, "runs", as_json(cli, "runs")[0]["id"])["execs"]]


def test_status_75_is_retried_in_plain_view(cli):
    module('sh("echo >> tries; echo try $(wc -l < tries); [ $(wc -l < tries) = 3 ] || exit 75")')
    outcome = cli("run", "main.rf")
    assert outcome.status == 0
    assert "main.sh: the script failed with status 75; retry 2 of 3" in outcome.err
    assert "1 executed, 0 cached, 2 retried" in outcome.err
    assert states(cli) == ["retried", "retried", "done"]
    assert all(f"try {number}" in cli.ok("logs") for number in (1, 2, 3))


@pytest.mark.parametrize(("script", "tries"), [("exit 75", 4), ("exit 137", 1), ("kill -9 $$", 1)])
def test_retries_are_bounded_and_no_status_is_taken_for_a_lack_of_memory(cli, script, tries):
    module(f'sh("echo >> tries; {script}")')
    assert run_counted(cli, "main.rf", status=1) == (0, 0, 1)
    assert Path("tries").read_text() == "\n" * tries


@pytest.mark.parametrize("ending", ["", "|| true"], ids=["fails", "parent-exits-0"])
def test_a_container_is_killed_for_memory_and_the_retry_succeeds(cli, image, ending):
    script = f"{hog(90)} > {{{{out}}}} {ending} # {{{{n}}}}"
    write(
        {"main.rf": one_exec(script, image=image, options="mem := 64 * MiB", before="param n = 1")}
    )
    outcome = cli("run", "main.rf", "-o", "-")
    assert outcome.out == f"{90 << 20}\n"
    assert "killed for lack of memory, at 64 MiB; retry 1 of 3, with 128 MiB" in outcome.err
    assert "retr" not in cli("run", "main.rf", "-n", 2).err


@pytest.fixture
def little_memory():
    """A command that runs its arguments in a control group of 200 MiB, inside the test's own."""
    own = next(platform.memory_cgroup_files("memory.limit_in_bytes", "memory.max"), "/none/none")
    group, limit = Path(own).with_name(f"dataspace-test-{uuid.uuid4().hex}"), Path(own).name
    try:
        group.mkdir()
    except OSError:
        pytest.skip("needs the right to make a memory control group")
    try:
        if not (group / limit).exists():
            pytest.skip("needs the memory controller to be delegated")
        (group / limit).write_text(str(200 << 20))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        group.rmdir()


@pytest.mark.service
def test_a_kill_on_the_host_is_noticed_and_a_neighbour_is_not_blamed(little_memory):
    victim = f"[ -e killed ] || {{ {hog(400)} || true; touch killed; }}; echo victim >> ran"
    module(f'(sh("{victim}"), sh("{until("[ -e killed ]")}; echo neighbour >> ran"))')
    command = [*little_memory, "dataspace", "run", "main.rf", "-j", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "killed for lack of memory; retry 1 of 3, alone, with all 200 MiB" in done.stderr
    assert sorted(Path("ran").read_text().split()) == ["neighbour", "victim", "victim"]


def test_a_brief_peak_is_seen_though_a_larger_program_started_the_run(cli):
    """It is what shows a victim that no sample saw."""
    write({"main.rf": one_exec(f"{hog(70)} > {{{{out}}}}")})
    no_samples = "from dataspace_evaluator.sandbox import usage; usage._TICK_SECONDS = 600"
    main = "from dataspace.__main__ import main; main()"
    run = [sys.executable, "-c", f"{no_samples}; {main}", "run", "main.rf"]
    large = "import subprocess, sys; held = b'x' * (300 << 20); subprocess.check_call(sys.argv[1:])"
    subprocess.run([sys.executable, "-c", large, *run], check=True)
    [done] = as_json(cli, "runs", as_json(cli, "runs")[0]["id"])["execs"]
    assert 70 << 20 <= done["used"]["mem"] < 100 << 20, done


def holder(megabytes):
    """One process of a steady size, which makes the file `holds-N` and waits for `end`."""
    wait = "while not os.path.exists('end'): time.sleep(0.01)"
    hold = f"held = b'x' * ({megabytes} << 20); open('holds-{megabytes}', 'w')"
    write({f"hold-{megabytes}.py": f"import os, time; {hold}\n{wait}"})
    return f"python -S hold-{megabytes}.py"


@pytest.mark.service
def test_a_kill_is_noticed_though_a_process_as_large_lives_on(little_memory):
    twins = (
        f"{holder(70)} || true & {holder(72)} || true & {until('[ -e holds-70 -a -e holds-72 ]')}"
    )
    squeeze = f"sleep 0.5; {hog(60)} || true; sleep 0.5; touch end; wait"
    module(f'sh("[ -e end ] || {{ {twins}; {squeeze}; }}; echo >> ran")')
    done = subprocess.run([*little_memory, "dataspace", "run", "main.rf"], capture_output=True)
    assert (done.returncode, Path("ran").read_text()) == (0, "\n\n"), done.stderr


@pytest.fixture
def small_disk(mount, monkeypatch):
    path = mount("-t", "tmpfs", "-o", "size=12m", "tmpfs")
    monkeypatch.setenv("DATASPACE_HOME", str(path / "home"))
    return path


@pytest.mark.parametrize("ending", ["", "2>/dev/null || true"], ids=["fails", "exits-0"])
def test_a_full_disk_is_retried_and_a_cut_output_is_never_kept(cli, small_disk, ending):
    write({small_disk / "ballast": bytes(8 << 20)})
    script = f"""if [ -e {os.getcwd()}/tried ]; then rm {small_disk}/ballast; fi; touch {os.getcwd()}/tried
        head -c 6M /dev/zero > {{{{out}}}} {ending}"""
    write({"main.rf": one_exec(script)})
    outcome = cli("run", "main.rf", "-o", "got")
    assert "the disk was full while the script ran; retry 1 of 3, alone" in outcome.err
    assert os.path.getsize("got") == 6 << 20
    cli.ok("fsck")


@pytest.mark.parametrize("options", ["", "serial := true"])
def test_a_disk_that_was_full_for_a_moment_fails_the_exec(cli, small_disk, options):
    script = "{ printf %20000000s > $tmp/large; } || : > $tmp/large; echo > {{out}}"
    write({"main.rf": one_exec(script, options=options)})
    assert "the disk was full while the script ran" in cli.fails("run", "main.rf")


def test_a_disk_with_little_room_is_not_full(cli, small_disk):
    write({"main.rf": one_exec("head -c 6M /dev/zero > $tmp/large; echo ok > {{out}}")})
    assert cli.ok("run", "main.rf", "-o", "-") == "ok"


def test_a_disk_that_stays_full_gets_a_message_and_loses_nothing(cli, small_disk):
    fits = one_exec("echo > {{out}}").replace("Main", "fits")
    write(
        {
            "main.rf": fits + one_exec('cat {{fits}} {{file("big")}} > {{out}}'),
            "big": bytes(13 << 20),
        }
    )
    assert "no room for its inputs and outputs (4 tries)" in cli.fails("run", "main.rf")
    shutil.copy("main.rf", "big")
    assert run_counted(cli, "main.rf") == (1, 1, 0)


def test_a_disk_that_keeps_blocks_in_reserve_is_seen_to_be_full(cli, mount, monkeypatch, no_pauses):
    subprocess.run(["mkfs.ext4", "-q", "disk", "64M"], check=True, capture_output=True)
    monkeypatch.setenv("DATASPACE_HOME", str(mount("-o", "loop", "disk") / "home"))
    write({"main.rf": one_exec("head -c 70M /dev/zero > $tmp/big || true; touch {{out}}")})
    assert "the disk was full" in cli.fails("run", "main.rf")
