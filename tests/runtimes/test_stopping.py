"""Nothing outlives a run."""

import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from support import write
from support.cable import cable_to_docker
from support.engine import docker, one_exec, started, wait_for


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def containers_of(pid):
    names = docker("ps", "--all", "--format", '{{.Label "dataspace.run"}}').split()
    return [name for name in names if name.startswith(f"dataspace-{pid}-")]


def start_a_crowd(image):
    """With `set -m`, as under `timeout`, a child has a process group of its own."""
    daemon = "setsid sleep 100 >&- 2>&- & d=$!" if image == "host" else "d="
    script = f"""sleep 100 & a=$!; {daemon}; set -m; env -i sleep 100 &
        echo $$ $a $d $! > {{{{out}}}}/new; mv {{{{out}}}}/new {{{{out}}}}/pids; wait"""
    write({"main.rf": one_exec(script, "out dir", image)})
    return started("run", "main.rf")


def crowd(home):
    return wait_for(lambda: list(home.glob("tmp/*/*/return/0/pids")))[0].read_text().split()


def assert_all_gone(run, pids, image, home):
    wait_for(lambda: not os.listdir(home / "tmp"))
    if image == "host":
        wait_for(lambda: not any(map(is_alive, pids)))
    else:
        assert containers_of(run.pid) == []


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_process_and_container(cli, any_image, home, ending):
    with start_a_crowd(any_image) as run:
        pids = crowd(home)
        assert all(map(is_alive, pids)) if any_image == "host" else containers_of(run.pid)
        wait_for(lambda: "running" in cli.ok("runs"))
        run.send_signal(ending)
        last_line = run.communicate()[1].splitlines()[-1]
    if ending != signal.SIGKILL:
        assert (last_line, run.returncode, os.listdir(home / "tmp")) == ("interrupted", 130, [])
    assert ("killed" if ending == signal.SIGKILL else "stopped") in cli.ok("runs")
    assert_all_gone(run, pids, any_image, home)


def test_the_next_run_clears_up_if_the_reaper_was_killed_too(cli, any_image, home):
    with start_a_crowd(any_image) as run:
        pids = crowd(home)
        [reaper] = [p for p in psutil.Process(run.pid).children() if "reaper" in str(p.cmdline())]
        reaper.kill()
    assert os.listdir(home / "tmp")
    write({"next.rf": one_exec("touch {{out}}")})
    cli.ok("run", "next.rf")
    assert_all_gone(run, pids, any_image, home)


def test_an_interrupt_does_not_wait_for_a_large_file_to_be_read():
    write({"main.rf": one_exec('wc -c {{file("huge")}} > {{out}}'), "huge": ""})
    os.truncate("huge", 1 << 40)
    with started("run", "main.rf") as run:
        wait_for(lambda: any(f.path.endswith("huge") for f in psutil.Process(run.pid).open_files()))
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130


def test_a_daemon_cannot_write_to_a_stored_output(cli, project):
    daemon = f"touch {project}/ready; until [ -e {project}/go ]; do sleep 0.02; done; echo bad >&3; touch {project}/done"
    script = f"""printf %100000s > {{{{out}}}}; setsid -f bash -c '{daemon}' 3>> {{{{out}}}} >&- 2>&-
        until [ -e {project}/ready ]; do sleep 0.01; done"""
    write({"main.rf": one_exec(script)})
    cli.ok("run", "main.rf")
    write({"go": ""})
    wait_for(Path("done").exists)
    cli.ok("fsck")


def test_what_a_script_leaves_running_is_ended(cli):
    write({"main.rf": one_exec("sleep 100 & echo $! > {{out}}")})
    pid = cli.ok("run", "main.rf", "-o", "-")
    wait_for(lambda: not is_alive(pid))


@pytest.mark.parametrize("status", [0, 1])
def test_a_finished_container_is_removed(cli, image, status):
    write({"main.rf": one_exec(f"touch {{{{out}}}}; exit {status}", image=image)})
    assert cli("run", "main.rf").status == status
    assert containers_of(os.getpid()) == []


def test_an_impatient_user_leaves_no_container(image, home):
    sleeper = one_exec("sleep 100 # {{n}} {{out}}", image=image).replace(
        "val Main", "func f(n int)"
    )
    write({"main.rf": f"{sleeper}\nval Main = [f(n) | n <- range(0, 4)]"})
    with started("run", "main.rf", "-j", 4) as run:
        wait_for(lambda: len(containers_of(run.pid)) == 4)
        while run.poll() is None:
            run.send_signal(signal.SIGINT)
            time.sleep(0.02)
    assert_all_gone(run, [], image, home)


def test_containers_that_were_out_of_reach_are_removed_later(cli, image, home):
    write({"main.rf": one_exec("echo $$ > {{out}}/pids; sleep 100", "out dir", image)})
    with (
        cable_to_docker() as cable,
        started("run", "main.rf", env=os.environ | {"DOCKER_HOST": cable.url}) as run,
    ):
        crowd(home)
        cable.cut()
        assert "cannot reach the Docker engine" in run.communicate()[1]
    assert containers_of(run.pid)
    cli.ok("gc")
    assert_all_gone(run, [], image, home)


def test_a_script_that_is_stopped_does_not_go_on_to_its_next_command():
    branch = f"(: > {os.getcwd()}/begun-$n; sleep 100 || :; : > {os.getcwd()}/went-on)"
    write({"main.rf": one_exec(f"for n in $(seq 40); do {branch} & done; wait # {{{{out}}}}")})
    with started("run", "main.rf") as run:
        wait_for(lambda: len(list(Path().glob("begun-*"))) == 40)
        run.send_signal(signal.SIGINT)
        run.wait()
    assert not Path("went-on").exists()


def test_the_log_of_an_interrupted_exec_is_kept(cli, any_image):
    write({"main.rf": one_exec("echo stuck here; sleep 100 # {{out}}", image=any_image)})
    with started("run", "main.rf") as run:
        wait_for(lambda: cli("logs").out)
        run.send_signal(signal.SIGINT)
        run.wait()
    assert cli.ok("logs") == "stuck here"
