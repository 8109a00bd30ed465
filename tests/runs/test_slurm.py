"""A study through a real one-node Slurm, started here. It needs slurmctld, slurmd and slurm-client."""

import getpass
import os
import socket
import subprocess
from pathlib import Path

import pytest
import torch
from brief import q_network
from guides import follow
from processes import finish, start, tables, wait_until

pytestmark = pytest.mark.slurm

CONFIGURATION = """
ClusterName=probe
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=2
ReturnToService=2
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=tests Nodes={host} Default=YES State=UP
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(probe, study, tmp_path, monkeypatch):
    folder, host = tmp_path / "cluster", socket.gethostname().partition(".")[0]
    folder.mkdir()
    text = CONFIGURATION.format(
        host=host, user=getpass.getuser(), folder=folder, ports=[free_port(), free_port()]
    )
    (folder / "slurm.conf").write_text(text)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    daemons = [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
    Path("maze.txt").write_text(study.with_name("maze.txt").read_text())
    Path("study.toml").write_text(f'{study.read_text()}\n[slurm]\npartition = "tests"\narray_size = 2')
    try:
        wait_until(lambda: slurm("sinfo", "-h", "-o%T") == ["idle"], seconds=60)
        yield
    finally:
        slurm("scancel", "--me")
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def running():
    return slurm("squeue", "-h", "-r", "-tR", "-o%i")


def log_of(job):
    return "".join(path.read_text() for path in Path("analysis/slurm").glob(f"{job}_*.out"))


def test_a_cancelled_job_is_rerun_and_the_tables_are_the_local_ones(probe, cluster, expected):
    process = start("study", "study.toml", "--executor", "slurm")
    wait_until(running)
    slurm("scancel", running()[0])
    _, errors = process.communicate(timeout=900)
    assert process.returncode == 1
    assert "not finished" in errors
    status = probe("study", "study.toml", "--status", "--json").json
    assert status["training"]["done"] > 0 < status["training"]["left"]
    assert status["transfer"]["done"] > 0
    finish(start("study", "study.toml", "--executor", "slurm"))
    assert tables("analysis") == expected


def test_a_job_at_its_time_limit_is_requeued_and_the_next_stage_waits(cluster, expected):
    process = start("study", "study.toml", "--executor", "slurm")
    wait_until(lambda: any("To do" in log_of(job) for job in running()))
    job = next(job for job in running() if "To do" in log_of(job))
    slurm("scancel", "--signal=USR2", job)  # what Slurm sends 90 seconds before the limit
    wait_until(lambda: "Requeued job" in log_of(job), seconds=60)
    wait_until(lambda: slurm("squeue", "-h", "-r", "-tPD", f"-j{job}", "-o%i"), seconds=60)
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+15")  # at once, its credential is refused
    finish(process)
    assert tables("analysis") == expected


def test_options_reach_slurm_and_an_enclosing_jobs_sizes_do_not(cluster, monkeypatch):
    more = '\ncpus = 2\nmemory_gb = false\noptions = { comment = "my study", no-kill = true }'
    Path("study.toml").write_text(Path("study.toml").read_text() + more)
    for name, value in {
        "SLURM_JOB_ID": "999",
        "SLURM_MEM_PER_CPU": "99999",
        "SLURM_MEM_PER_NODE": "1",
    }.items():
        monkeypatch.setenv(name, value)
    finish(start("study", "study.toml", "--executor", "slurm", "--stage", "train"))
    job = " ".join(slurm("scontrol", "show", "job"))
    assert all(part in job for part in ("Comment=my study", "CPUs/Task=2", "MinMemoryNode=0"))
    (script,) = Path("analysis/slurm").glob("*_submission.sh")
    assert "--cpus-per-task=2" in script.read_text().partition("\nsrun ")[2]
    assert len(list(Path("analysis/checkpoints").iterdir())) == 6


def test_the_guide_as_written(cluster):
    follow("run-on-a-cluster.md", also="slurm")
    assert len(list(Path("analysis/slurm").glob("*.out"))) >= 2
    assert "dqn-breakout" in Path("analysis/report.html").read_text()


def test_a_refused_job(probe, cluster):
    Path("study.toml").write_text(Path("study.toml").read_text().replace('"tests"', '"nowhere"'))
    assert probe("study", "study.toml", "--executor", "slurm").refused("Slurm refused", "nowhere")


def test_outside_encoders_give_the_local_table(probe, cluster):
    torch.save(q_network(0).state_dict(), "q.pt")
    Path("heads.toml").write_text(
        'seeds = "0-2"\n[[encoders]]\npaths = "q.pt"\n[slurm]\npartition = "tests"\n'
        '[[transfer]]\nlearner = "dqn"\nenv = "CartPole-v1"\nsteps = 500\nbaselines = "raw"'
    )
    finish(start("study", "heads.toml", "--executor", "slurm", "--stage", "transfer"))
    assert probe("study", "heads.toml", "--stage", "transfer", "--jobs", 1, "--out", "local").code == 0
    assert Path("analysis/runs.csv").read_text() == Path("local/runs.csv").read_text()
    assert len(list(Path("analysis/slurm").glob("*.out"))) == 2
