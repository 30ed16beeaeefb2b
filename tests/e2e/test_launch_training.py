"""Real training programs under dslaunch, and dslaunch beside the real deepspeed and torchrun."""

import fcntl
import json
import os
import re
import signal

import pytest
from launching import Job, assert_nothing_left, mpirun, one_line_each, sh, verdict

pytest_plugins = ["launch_fixtures"]

RECORD = """
import json, os, sys
with open(f"{os.environ['NCCL_TEST_NAME']}.{os.environ['RANK']}.json", "w") as file:
    json.dump({"argv": sys.orig_argv[1:], "env": dict(os.environ)}, file)
"""

DDP = """
import argparse, os, torch, torch.distributed as dist
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
parser.parse_args()
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(60):
    if dist.get_rank() == 1 and step == int(os.environ.get("TORCH_TEST_FAIL_AT", -1)):
        raise ValueError("a bad batch")
    x = torch.randn(16, 4)
    optimizer.zero_grad()
    ((model(x) - x.sum(1, keepdim=True)) ** 2).mean().backward()
    optimizer.step()
print("weights", dist.get_world_size(), *model.module.weight[0].tolist(), flush=True)
dist.destroy_process_group()
os._exit(0)  # PyTorch can abort as the interpreter ends, with or without a launcher
"""

DEEPSPEED = """
import argparse, deepspeed, torch
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int, default=-1)
arguments = deepspeed.add_config_arguments(parser).parse_args()
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # of no use across hosts, and a minute to compile
deepspeed.init_distributed("gloo")
torch.manual_seed(torch.distributed.get_rank())
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
engine = deepspeed.initialize(arguments, model, optimizer, config={"train_micro_batch_size_per_gpu": 16})[0]
for step in range(60):
    x = torch.randn(16, 4)
    engine.backward(((engine(x) - x.sum(1, keepdim=True)) ** 2).mean())
    engine.step()
print("weights", engine.world_size, *model.weight[0].tolist())
"""

TRAIN = ["ds_train", "--model", "tiny", "--data", "random", "--seq_len", "16", "--metrics", "metrics"]


@pytest.fixture
def torch_env(hosts, reference_python):
    """The variables of a user who has activated the reference environment."""
    prefix = reference_python.parent.parent
    return {"VIRTUAL_ENV": prefix, "PATH": f"{hosts.environment['PATH'].split(':')[0]}:{prefix}/bin:/usr/bin:/bin"}


@pytest.fixture
def engine(bin_dir):
    if not (bin_dir / "ds_train").exists():
        pytest.skip("the engine is not built")


def on_each_node(hosts, command, env):
    """Runs `command`, with its node rank in place of RANK, on worker-1 and worker-2. Returns all their output."""
    jobs = [
        Job(hosts, *(word.replace("RANK", str(node)) for word in command), host=f"worker-{node + 1}", env=env)
        for node in range(2)
    ]
    assert [job.wait(150) for job in jobs] == [0, 0], [job.err for job in jobs]
    return "".join(job.out for job in jobs)


@pytest.mark.parametrize(
    ("peer", "flags"),
    [
        ("deepspeed", ["-H", "hosts", "--no_ssh", "--node_rank=RANK", "-i", "worker-1:1@worker-2:0,2"]),
        ("torchrun", ["--nnodes=2", "--node-rank=RANK", "--nproc-per-node=2", "--max-restarts=2", "--role=r"]),
    ],
)
def test_workers_see_what_they_see_under_the_real_launcher(hosts, torch_env, peer, flags):
    (hosts.cwd / "record.py").write_text(RECORD)
    (hosts.cwd / "hosts").write_text("worker-1 slots=4\nworker-2 slots=4\n")
    rest = [*flags, "--master_addr=worker-1", "--master_port=2345", "record.py", "--lr", "a b", ""]
    for launcher in [peer, "dslaunch"]:
        on_each_node(hosts, [launcher, *rest], torch_env | {"NCCL_TEST_NAME": launcher})
    assert len(list(hosts.cwd.glob(f"{peer}.*.json"))) == len(list(hosts.cwd.glob("dslaunch.*.json"))) >= 3

    for path in hosts.cwd.glob(f"{peer}.*.json"):
        theirs = json.loads(path.read_text())
        ours = json.loads(path.with_name(path.name.replace(peer, "dslaunch")).read_text())
        assert ours["argv"] == theirs["argv"]
        differing = {name for name, value in theirs["env"].items() if ours["env"].get(name) != value}
        # dslaunch has no store, and its own error file. The rest are left behind by the peers' imports.
        excused = {"NCCL_TEST_NAME", "TORCHELASTIC_USE_AGENT_STORE", "TORCHELASTIC_ERROR_FILE"}
        imported = ("KMP_", "TORCHINDUCTOR_", "PYTORCH_NVML_")
        assert {name for name in differing - excused if not name.startswith(imported)} == set()
        for name in ["OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"]:
            assert (name in ours["env"]) == (name in theirs["env"])


@pytest.mark.parametrize("source", [DDP, DEEPSPEED], ids=["ddp", "deepspeed"])
@pytest.mark.parametrize("spelling", ["deepspeed", "torchrun"])
def test_unchanged_scripts_train_on_two_hosts(hosts, torch_env, source, spelling):
    (hosts.cwd / "train.py").write_text(source)
    if spelling == "deepspeed":
        (hosts.cwd / "hosts").write_text("worker-1 slots=1\nworker-2 slots=1\n")
        output = hosts.run("dslaunch", "--hostfile=hosts", "train.py", env=torch_env, check=True, timeout=150).stdout
    else:
        flags = ["--nnodes=2", "--nproc-per-node=1", "--rdzv-backend=c10d", "--rdzv-endpoint=worker-1:29400"]
        output = on_each_node(hosts, ["dslaunch", *flags, "train.py"], torch_env)
    first, second = (line.split()[1:] for line in one_line_each(output) if line.startswith("weights"))
    assert first == second
    assert list(map(float, first)) == pytest.approx([2, 1, 1, 1, 1], abs=0.01)


def test_the_rank_that_raised_is_blamed_and_not_the_one_that_lost_it(hosts, torch_env):
    (hosts.cwd / "train.py").write_text(DDP)
    result = hosts.run("dslaunch", "-H", "hosts", "--num_gpus=1", "train.py", env=torch_env | {"TORCH_TEST_FAIL_AT": 5})
    assert "rank 1 on worker-1" in verdict(result.stderr) and "ValueError: a bad batch" in verdict(result.stderr)


def losses(cluster):
    """Takes the metrics file."""
    path = cluster.cwd / "metrics"
    values = [json.loads(line)["loss"] for line in path.read_text().splitlines()]
    path.unlink()
    return values


def twelve_samples_a_step(cluster):
    (cluster.cwd / "config.json").write_text('{"train_batch_size": 12, "zero_optimization": {"stage": 2}}')
    return [*TRAIN, "--deepspeed_config", "config.json"]


@pytest.mark.parametrize("launcher", ["dslaunch", "openmpi", "mpich", "srun"])
def test_ds_train_finds_its_place_under_every_launcher(request, engine, launcher):
    cluster = request.getfixturevalue("slurm" if launcher == "srun" else "hosts")
    train = [*twelve_samples_a_step(cluster), "--steps", "3"]
    cluster.run(*train, check=True)
    alone = losses(cluster)

    (cluster.cwd / "hosts").write_text("worker-1 slots=1\nworker-2 slots=2\n")
    starts = {"dslaunch": ["dslaunch", "-H", "hosts"], "srun": ["srun", "-w", "worker-[1-2]", "-n", "3"]}
    cluster.run(
        *starts.get(launcher) or mpirun(launcher, "worker-1:1,worker-2:2"), *train, "--deepspeed_mpi", check=True
    )
    assert losses(cluster) == pytest.approx(alone, rel=1e-4)


def start_training(hosts, *flags):
    (hosts.cwd / "hosts").write_text("worker-1 slots=1\nworker-2 slots=2\n")
    job = Job(hosts, "dslaunch", "-H", "hosts", *flags, *twelve_samples_a_step(hosts), "--steps", "1000000")
    metrics = hosts.cwd / "metrics"
    job.until(lambda: metrics.exists() and metrics.read_text().count("\n") > 1, "two steps")
    ranks = hosts.processes("worker-1").items()
    return job, next(pid for pid, line in ranks if "/ds_train " in line)


def test_a_killed_engine_rank_is_blamed_and_its_peers_are_not(hosts, engine):
    job, rank_0 = start_training(hosts)
    os.kill(rank_0, signal.SIGKILL)
    assert job.wait() == 137
    assert "rank 0 on worker-1" in verdict(job.err)
    assert_nothing_left(hosts)


def test_the_engine_rank_that_never_arrives_is_named_by_its_count(hosts, engine):
    # Rank 0 blocks in writing its metrics to a small pipe that nobody reads, asleep just like those that wait for it.
    os.mkfifo(hosts.cwd / "metrics")
    with open(hosts.cwd / "metrics", "r+b", buffering=0) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        (hosts.cwd / "hosts").write_text("worker-1 slots=1\nworker-2 slots=2\n")
        train = [*twelve_samples_a_step(hosts), "--steps", "1000"]
        job = Job(hosts, "dslaunch", "-H", "hosts", "--stall_warning=2", *train)
        job.await_output(": never arrived at step")
    assert re.search(r"the odd one out: rank 0 on worker-1 .*: never arrived at step \d+, collective \d+", job.err)


def test_engine_ranks_that_disagree_get_an_error(hosts, engine):
    for rank in range(2):
        (hosts.cwd / f"{rank}.json").write_text(json.dumps({"train_micro_batch_size_per_gpu": 1 + rank}))
    train = sh('exec "$@" --deepspeed_config "$RANK.json"') + [
        "-",
        hosts.environment["PATH"].split(":")[0] + "/ds_train",
    ]
    result = hosts.run("dslaunch", "-H", "hosts", "--num_gpus=1", *train, *TRAIN[1:], "--steps", "3")
    assert result.returncode == 1
    assert "the ranks disagree" in verdict(result.stderr)
