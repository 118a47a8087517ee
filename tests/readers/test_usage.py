"""The use of GPUs, CPUs and memory, from nvidia-smi's files, trackers and Slurm's replies."""

import os
import time

import pytest
from support import age
from support.mlflow_stores import run_files
from support.specimens import lay_down
from support.wandb_files import row, sample_of_machine, write_run
from support.writers import scalar_record

from expmonitor.analysis.usage import is_gpu_idle, usage_of, usage_text
from expmonitor.model.states import Job
from expmonitor.remote.schedulers.slurm_replies import measured_jobs

BEGAN = 1_700_000_000


def write_gpu_log(path, uses, units=True, index=True):
    """Write a sample of two GPUs every 10 s, on a host that is two hours ahead of UTC."""
    percent, size = (" %", " MiB") if units else ("", "")
    lines = [f"timestamp, {'index, ' * index}name, utilization.gpu [%], memory.used [MiB], power.draw [W]"]
    for at, pair in enumerate(uses):
        stamp = time.strftime("%Y/%m/%d %H:%M:%S", time.gmtime(BEGAN + 7200 + 10 * at))
        for gpu, use in enumerate(pair):
            lines.append(f"{stamp}.00{gpu}, {f'{gpu}, ' * index}A100, {use}{percent}, {1024 * (gpu + 1)}{size}, [N/A]")
    path.write_text("\n".join(lines) + "\n")
    os.utime(path, (BEGAN + 10 * len(uses),) * 2)


@pytest.mark.parametrize(("units", "index"), [(True, True), (False, False)])
def test_a_gpu_log_gives_system_metrics_on_the_runs_steps(runs, read, units, index):
    records = (scalar_record("loss", step, 1.0, BEGAN + step) for step in (0, 10, 20))
    (runs / "events.out.tfevents.1").write_bytes(b"".join(records))
    write_gpu_log(runs / "gpu.csv", [(100, 50), (90, 60), (0, 0), (0, 0), (0, 0)], units, index)
    run = read(runs)
    second = run.series["system/gpu1/utilization.gpu"]
    assert (second.values.tolist(), second.step.tolist()) == ([50, 60, 0, 0, 0], [0, 10, 20, 20, 20])
    assert (run.step, run.format, run.problems, len(run.series)) == (20, "tensorboard", (), 5)
    assert usage_of(run) == {"gpu_percent": 30, "gpu_memory_peak": 2**31} and is_gpu_idle(run)


@pytest.mark.parametrize("table", ["metrics.csv", "resnet.csv"])
@pytest.mark.parametrize("host", ["", "cluster:"])
def test_a_gpu_log_is_no_run_and_its_growth_is_no_progress(runs, cli, sshd, table, host):
    (runs / table).write_text("step,loss\n1,2\n2,1\n")
    age(runs / table, 86400)
    write_gpu_log(runs / "nvidia-smi.csv", [(80, 40)])
    (runs / "nvidia-smi.csv").touch()
    (listed,) = cli("list", "--json", f"{host}{runs}").json
    assert (listed["state"], listed["step"], listed["usage"]["gpu_percent"]) == ("quiet", 2, 60)


def test_a_printed_run_gets_the_gpu_log_with_its_job_id(runs, cli):
    for job in (7, 17):
        (runs / f"slurm-{job}.out").write_text("".join(f"step {step} loss 0.{9 - step}\n" for step in range(6)))
        write_gpu_log(runs / f"gpu-{job}.csv", [(job, job)] * 9)
    listed = cli("list", "--json", "--no-scheduler", runs).json
    assert sorted((run["usage"]["gpu_percent"], run["step"], run["logs"]) for run in listed) == [
        (job, 5, [f"slurm-{job}.out"]) for job in (7, 17)
    ]


def test_wandbs_metrics_against_the_request(runs, read):
    sample = {"gpu.0.gpu": 0, "gpu.1.gpu": 80, "gpu.process.1.gpu": 80, "proc.memory.rssMB": 3072}
    run = read(write_run(runs, [row(0, {"loss": 1}), sample_of_machine(BEGAN, sample)]))
    run = run.with_status(job=Job("7", usage={"gpus": 1, "memory_requested": 2**34}))
    assert usage_text(usage_of(run)) == "GPU 80% of 1 · peak memory 3 GiB of 16 GiB" and not is_gpu_idle(run)


def test_sstat_adds_up_steps_and_gpus():
    reply = "9.batch|1G|cpu=00:00:10,mem=1G\n9.0|2G|cpu=00:03:10,gres/gpuutil=150,mem=3G\n"
    (job,) = measured_jobs(reply, [Job("7_1", raw_id="9", time_used=100, usage={"cpus": 4, "gpus": 2})])
    assert job.usage == {"cpus": 4, "gpus": 2, "cpu_percent": 50, "memory_peak": 2**32, "gpu_percent_now": 75}


@pytest.mark.parametrize("node", ["", "node_0/"])
def test_mlflows_metrics_with_and_without_a_node_id(runs, read, node):
    sample = {"gpu_0_utilization_percentage": 60, "gpu_0_memory_usage_megabytes": 2000, "cpu_utilization_percentage": 9}
    sample |= {"gpu_0_memory_usage_percentage": 5, "gpu_0_power_usage_percentage": 7}
    files = {f"metrics/system/{node}{name}": f"{BEGAN}000 {value} 0\n".encode() for name, value in sample.items()}
    run = read(lay_down(runs / "1" / ("a" * 32), run_files() | files))
    assert usage_of(run) == {"gpu_percent": 60, "gpu_memory_peak": 2e9, "machine_cpu_percent": 9}
