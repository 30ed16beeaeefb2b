"""dslaunch under, and above, schedulers, MPI launchers and platforms.

Slurm, Open MPI and MPICH are real. jsrun, blaunch, pbsdsh and the cloud platforms are their documented variables and
command lines.
"""

import json
import os
import shlex
import signal
import subprocess

import pytest
from launching import (
    FAMILY,
    IDLE,
    Job,
    assert_nothing_left,
    await_nothing_left,
    by_rank,
    mpirun,
    one_line_each,
    parent_of,
    script,
    sh,
    state_of,
    verdict,
)
from testcluster import wait_until

pytest_plugins = ["launch_fixtures"]

WHERE = sh("echo $(hostname) $LOCAL_RANK/$LOCAL_SIZE $WORLD_SIZE")
TWO_BY_TWO = ["worker-1 0/2 4", "worker-1 1/2 4", "worker-2 0/2 4", "worker-2 1/2 4"]

MPI_PROGRAM = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void leave(int number) { _exit(0); }
int main(int argc, char** argv) {
  int rank, size, sum;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (argc > 1 && rank == 1) MPI_Abort(MPI_COMM_WORLD, 7);
  MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d=%s of %d, sum %d\n", rank, getenv("RANK"), size, sum);
  fflush(stdout);
#ifdef MPICH
  // MPICH 4.0 over UCX's TCP often hangs in MPI_Finalize, also under its own mpirun.
  signal(SIGALRM, leave);
  alarm(2);
#endif
  return MPI_Finalize();
}
"""
# Open MPI would otherwise spend a second looking for fabrics, and spin while it waits.
LEAN_MPI = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "UCX_TLS": "tcp,self",
}


@pytest.fixture(scope="module", params=["openmpi", "mpich"])
def mpi(request, tmp_path_factory):
    """(the library's name, a program built with it)."""
    program = tmp_path_factory.mktemp("mpi") / "sum"
    subprocess.run([f"mpicc.{request.param}", "-xc", "-", "-o", program], input=MPI_PROGRAM, text=True, check=True)
    return request.param, program


def start_nodes(hosts, count, arguments, env=lambda node: {}):
    """One dslaunch on each of worker-1, worker-2, ..., the last first."""
    jobs = [
        Job(hosts, "dslaunch", *arguments(node), host=hosts.hosts[node + 1], env=env(node))
        for node in reversed(range(count))
    ]
    return jobs[::-1]


def output_of(jobs):
    assert [job.wait() for job in jobs] == [0] * len(jobs), [job.err for job in jobs]
    return "".join(job.out for job in jobs)


def by_hand(node):
    return ["--nnodes=2", "--nproc_per_node=2", f"--node_rank={node}", "--master_addr=worker-1"]


def test_mpi_init_sees_the_whole_job(hosts, mpi):
    library, program = mpi
    (hosts.cwd / "hosts").write_text("worker-1 slots=1\nworker-0 slots=2\n")
    result = hosts.run("dslaunch", "-H", "hosts", "--launcher", library, program, env=LEAN_MPI, check=True)
    assert one_line_each(result.stdout) == [f"{rank}={rank} of 3, sum 3" for rank in range(3)]
    aborted = hosts.run("dslaunch", "-H", "hosts", "--launcher", library, program, "abort", env=LEAN_MPI)
    assert aborted.returncode == 7, aborted.stderr
    await_nothing_left(hosts)


def test_mpirun_starts_one_dslaunch_on_each_node(hosts, mpi):
    result = hosts.run(*mpirun(mpi[0], "worker-1:1,worker-2:1"), "dslaunch", "--num_gpus=2", *WHERE, check=True)
    assert one_line_each(result.stdout) == TWO_BY_TWO
    assert_nothing_left(hosts)


def test_mpirun_starts_one_dslaunch_for_each_gpu(hosts, mpi):
    library, program = mpi
    command = sh(f"echo $(hostname) $LOCAL_RANK/$LOCAL_SIZE $({program})")
    # Open MPI does not reliably serve a rank a second time, so dslaunch must not have to ask it for rank 0's host.
    if library == "openmpi":
        command.insert(0, "--master_addr=worker-1")
    result = hosts.run(
        *mpirun(library, "worker-1:2,worker-2:1"), "dslaunch", "--num_gpus=2", *command, env=LEAN_MPI, check=True
    )
    places = ["worker-1 0/2", "worker-1 1/2", "worker-2 0/1"]
    assert one_line_each(result.stdout) == [f"{place} {rank}={rank} of 3, sum 3" for rank, place in enumerate(places)]


def test_a_launcher_that_fails_is_quoted(hosts):
    result = hosts.run("dslaunch", "-H", "hosts", "--launcher=openmpi", "--launcher_args=--no-such-option", "true")
    assert result.returncode == 1
    assert "worker-[0-1]: openmpi ended with code 1" in result.stderr and "no-such-option" in result.stderr
    assert "needs jsrun on the PATH" in hosts.run("dslaunch", "-H", "hosts", "--launcher=jsrun", "true").stderr


@pytest.mark.parametrize(("launcher", "preset"), [("impi", "I_MPI_PIN=0"), ("mvapich", "MV2_ENABLE_AFFINITY=0")])
def test_the_other_hydra_launchers_get_their_presets(hosts, launcher, preset):
    assert hosts.run("dslaunch", "-H", "hosts", "--launcher", launcher, "env", check=True).stdout.count(preset) == 4


def test_a_slurm_allocation_needs_no_hostfile_and_no_ssh(slurm):
    command = sh("echo $(hostname) $SLURM_PROCID/$SLURM_NTASKS ${SLURM_STEP_ID:+step} $SSH_CONNECTION")
    result = slurm.run("salloc", "-w", "worker-[1-2]", "--ntasks-per-node=2", "dslaunch", *command, check=True)
    assert one_line_each(result.stdout) == [f"worker-{1 + rank // 2} {rank}/4 step" for rank in range(4)]


def test_a_jobs_bindings_for_one_task_do_not_reach_the_step(slurm):
    bindings = ["SLURM_GPU_BIND=single:1", "SLURM_TRES_BIND=gres/gpu:per_task:1", "SLURM_EXACT=1"]
    output = slurm.run("salloc", "-w", "worker-[1-2]", "env", *bindings, "dslaunch", "env", check=True).stdout
    assert "SLURM_STEP_ID=" in output
    assert [binding for binding in bindings if binding in output] == []


def test_a_batch_script_with_a_task_for_each_rank(slurm):
    flags = "--num_gpus=3 --launcher_args=--mpi=pmi2"
    script(
        slurm.cwd / "job", f"#!/bin/sh\ndslaunch {flags} sh -c 'echo $(hostname) $PMI_RANK/$PMI_SIZE'; echo exit $?\n"
    )
    slurm.run("sbatch", "-w", "worker-[1-2]", "--exclusive", "-o", "out", "job", check=True)
    out = slurm.cwd / "out"
    wait_until(lambda: out.exists() and "exit " in out.read_text(), "the batch job")
    assert one_line_each(out.read_text()) == [f"worker-{1 + rank // 3} {rank}/6" for rank in range(6)], out.read_text()


@pytest.mark.parametrize("tasks", [1, 2])
def test_srun_starts_dslaunch_for_each_node_or_for_each_gpu(slurm, tasks):
    srun = ["srun", "-w", "worker-[1-2]", f"--ntasks-per-node={tasks}"]
    assert one_line_each(slurm.run(*srun, "dslaunch", "--num_gpus=2", *WHERE, check=True).stdout) == TWO_BY_TWO


def test_an_interactive_slurm_shell_is_not_taken_for_a_task(slurm):
    job = f"dslaunch --num_gpus=2 {shlex.join(WHERE)}"
    script(slurm.cwd / "typed", f"#!/bin/sh\n[ -t 0 ] || exit 0\n{job} > above\nsrun --overlap {job} > below\n")
    slurm.run("script", "-qec", "srun -w 'worker-[1-2]' --pty ./typed", "/dev/null", check=True)
    assert [one_line_each((slurm.cwd / name).read_text()) for name in ("above", "below")] == [TWO_BY_TWO] * 2


def test_slurm_suspends_resumes_and_cancels(slurm):
    flags = ["--num_gpus=2", "--heartbeat_timeout=2", "--max_restarts=3"]
    job = Job(slurm, "dslaunch", "-H", "hosts", "--launcher=slurm", *flags, *sh(FAMILY))
    ranks = job.await_ranks(4)
    number = slurm.run("squeue", "-h", "-o", "%i").stdout.strip()
    slurm.run("scontrol", "suspend", number, check=True)
    job.until(lambda: all(state_of(pid) == "T" for pid in ranks.values()), "Slurm to stop the workers")
    slurm.run("sleep", "2.5")
    slurm.run("scontrol", "resume", number, check=True)
    job.until(lambda: all(state_of(pid) == "S" for pid in ranks.values()), "Slurm to resume them")
    slurm.run("scancel", number, check=True)
    assert job.wait() == 143
    assert "stopped from outside" in job.err and "rank" not in job.err and "restart" not in job.err
    assert_nothing_left(slurm)


STAND_INS = {
    # jsrun --nrs N --rs_per_host 1 --tasks_per_rs K ... --bind none COMMAND
    "jsrun": """
        for ((r = 0; r < $2 * $6; r++)); do
            task="JSM_NAMESPACE_RANK=$r JSM_NAMESPACE_SIZE=$(($2 * $6)) JSM_NAMESPACE_LOCAL_RANK=$((r % $6))"
            echo "DS_AGENT_KEY=$DS_AGENT_KEY $task ${*:13}" | ssh "worker-$((1 + r / $6))" bash &
        done; wait""",
    # blaunch HOST COMMAND, with the caller's environment
    "blaunch": 'echo "DS_AGENT_KEY=$DS_AGENT_KEY ${*:2}" | ssh "$1" bash',
    # pbsdsh -n LINE -- COMMAND, without it
    "pbsdsh": 'ssh "$(sed -n "$(($2 + 1))p" "$PBS_NODEFILE")" "${@:4}"',
}


@pytest.mark.parametrize(
    ("program", "call"),
    [
        ("jsrun", "--nrs 2 --rs_per_host 1 --tasks_per_rs 2 --cpu_per_rs ALL_CPUS --gpu_per_rs ALL_GPUS --bind none /"),
        ("blaunch", "worker-2 /"),
        ("pbsdsh", "-n 2 -- /"),
    ],
)
def test_lsf_and_pbs_use_their_own_launchers(hosts, program, call):
    hosts.ssh_config("KexAlgorithms curve25519-sha256")
    script(hosts.cwd / "bin" / program, f'#!/bin/bash\necho "$*" >> calls\n{STAND_INS[program]}\n')
    (hosts.cwd / "nodes").write_text("worker-1\nworker-1\nworker-2\nworker-2\n")
    env = {"PBS_NODEFILE": "nodes"} if program == "pbsdsh" else {"LSB_MCPU_HOSTS": "batch1 1 worker-1 42 worker-2 42"}
    env["PATH"] = f"{hosts.cwd}/bin:{hosts.environment['PATH']}"
    assert one_line_each(hosts.run("dslaunch", "--num_gpus=2", *WHERE, env=env, check=True).stdout) == TWO_BY_TWO
    assert any(line.startswith(call) for line in (hosts.cwd / "calls").read_text().splitlines())
    assert not list(hosts.home.glob(".config/dslaunch/job-*"))


MASTER = {"MASTER_ADDR": "worker-1", "MASTER_PORT": "23456"}
PLATFORMS = {
    "kubeflow": lambda node: {
        **{"RANK": node, "WORLD_SIZE": 4, "PET_NNODES": 2, "PET_NODE_RANK": node, "PET_NPROC_PER_NODE": 2},
        **{"PET_MASTER_ADDR": "worker-1" if node else "localhost", "PET_MASTER_PORT": 23456, **MASTER},
    },
    "pai": lambda node: {"RANK": node, "WORLD_SIZE": 2, **MASTER},
    "azure": lambda node: {"RANK": node, "NODE_RANK": node, "LOCAL_RANK": 0, "WORLD_SIZE": 2, **MASTER},
    "azure-mpi": lambda node: {
        **{"OMPI_COMM_WORLD_RANK": node, "OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_RANK": 0},
        "AZ_BATCH_MASTER_NODE": "worker-1:6000",
    },
    "sagemaker": lambda node: {
        "SM_HOSTS": json.dumps(["worker-1", "worker-2"]),
        "SM_CURRENT_HOST": f"worker-{node + 1}",
        "SM_NUM_GPUS": 2,
    },
    "skypilot": lambda node: {
        **{"SKYPILOT_NODE_RANK": node, "SKYPILOT_NUM_NODES": 2, "SKYPILOT_NUM_GPUS_PER_NODE": 2},
        "SKYPILOT_NODE_IPS": "worker-1\nworker-2",
    },
}


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_platform_starts_one_dslaunch_on_each_node(hosts, fake_gpus, platform):
    jobs = start_nodes(hosts, 2, lambda node: WHERE, lambda node: fake_gpus(2) | PLATFORMS[platform](node))
    assert one_line_each(output_of(jobs)) == TWO_BY_TWO
    assert by_rank(jobs[1].out).keys() == {2, 3}


def test_jsrun_shows_each_task_one_gpu(hosts, fake_gpus):
    def task(rank):
        place = {"JSM_NAMESPACE_RANK": rank, "JSM_NAMESPACE_LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": rank}
        return fake_gpus(2) | place | {"JSM_NAMESPACE_SIZE": 2, "JSM_NAMESPACE_LOCAL_SIZE": 2}

    command = sh("echo $RANK/$WORLD_SIZE device $LOCAL_RANK of $CUDA_VISIBLE_DEVICES")
    jobs = [Job(hosts, "dslaunch", "--num_gpus=2", *command, env=task(rank)) for rank in range(2)]
    assert one_line_each(output_of(jobs)) == ["0/2 device 0 of 0", "1/2 device 0 of 1"]
    filtered = hosts.run("dslaunch", "-e", "localhost:0", "true", env=task(0))
    assert filtered.returncode == 2 and "--exclude has nothing to choose" in filtered.stderr

    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) == 2:
        binding = ["--bind_cores_to_rank", f"--bind_core_list={cores[0]},{cores[1]}"]
        command = sh("grep -oP 'Cpus_allowed_list:\\s*\\K.*' /proc/self/status")
        jobs = [Job(hosts, "dslaunch", *binding, *command, env=task(rank)) for rank in range(2)]
        assert one_line_each(output_of(jobs)) == list(map(str, cores))


def test_no_ssh_on_one_node_runs_here(hosts):
    (hosts.cwd / "hosts").write_text("worker-1 slots=2\nworker-2 slots=2\n")
    result = hosts.run("dslaunch", "-H", "hosts", "--no_ssh", "--num_nodes=1", "hostname", check=True)
    assert one_line_each(result.stdout) == ["worker-0"] * 2
    elastic = ["--elastic_training", "--max_elastic_nodes=2"]
    result = hosts.run("dslaunch", "-H", "hosts", "--no_ssh", "--num_nodes=1", *elastic, "hostname")
    assert result.returncode != 0 and "cannot use 2 hosts" in result.stderr


@pytest.mark.parametrize("homes", ["shared", "separate"])
def test_no_ssh_with_unequal_hosts_and_each_nodes_own_command(hosts, homes):
    (hosts.cwd / "hosts").write_text("worker-1 slots=1\nworker-2 slots=2\n")
    free = "python3 -c 'import socket; socket.create_server((\"\", 29500))'"
    jobs = start_nodes(
        hosts,
        2,
        lambda node: [
            "-H",
            "hosts",
            "--no_ssh",
            f"--node_rank={node}",
            *sh(f"[[ $RANK != 0 ]] || {free}; echo {node} $? $WORLD_SIZE $MASTER_ADDR"),
        ],
        lambda node: {"HOME": hosts.cwd / f"home-{node}"} if homes == "separate" else {},
    )
    assert one_line_each(output_of(jobs)) == ["0 0 3 worker-1", "1 0 3 worker-1", "1 0 3 worker-1"]
    assert ["set DS_JOB_SECRET" in job.err for job in jobs] == [homes == "separate"] * 2


def test_linked_nodes_fail_and_restart_as_one_job(hosts):
    worker = sh(f"[[ $RANK != 3 ]] || exit $((5 + TORCHELASTIC_RESTART_COUNT)); {FAMILY}")
    secret = {"DS_JOB_SECRET": "the same", "HOME": "/nowhere"}
    jobs = start_nodes(hosts, 2, lambda node: [*by_hand(node), "--max_restarts=1", *worker], lambda node: secret)
    assert [job.wait() for job in jobs] == [6, 6]
    assert all("rank 3 on worker-2" in verdict(job.err) for job in jobs)
    assert_nothing_left(hosts)


@pytest.mark.parametrize(("node", "number"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGTERM)])
def test_the_end_of_one_nodes_dslaunch_ends_the_others(hosts, node, number):
    jobs = start_nodes(hosts, 2, lambda each: [*by_hand(each), *sh(FAMILY)])
    jobs[0].await_ranks(4)
    jobs[node].signal(number)
    assert jobs[1 - node].wait() == (1 if number == signal.SIGKILL else 143)
    assert f"worker-{node + 1}" in verdict(jobs[1 - node].err)
    await_nothing_left(hosts)


@pytest.mark.parametrize("signalled", [[0], [1], [1, 0]])
def test_each_rank_of_linked_nodes_gets_a_signal_once(hosts, signalled):
    worker = 'for s in USR1 USR2; do trap "echo got $s" $s; done; echo ready; while :; do sleep 900 & wait; done'
    jobs = start_nodes(hosts, 2, lambda node: [*by_hand(node), *sh(worker)])

    def await_everywhere(text):
        for job in jobs:
            job.await_output(text, 2)

    await_everywhere("ready")
    for node in signalled:
        jobs[node].signal(signal.SIGUSR1)
        await_everywhere("got USR1")
    jobs[signalled[-1]].signal(signal.SIGUSR2)
    await_everywhere("got USR2")
    assert by_rank(jobs[0].out + jobs[1].out) == dict.fromkeys(range(4), ["ready", "got USR1", "got USR2"])


def test_one_ctrl_c_on_each_node_leaves_the_grace(hosts):
    saver = "trap 'echo saving; until [[ -e go ]]; do sleep 0.02; done; echo saved; exit' INT TERM"
    jobs = start_nodes(
        hosts, 2, lambda node: [*by_hand(node), *sh(f"{saver}; echo ready; while :; do sleep 0.1; done")]
    )
    for job in jobs:
        job.await_output("ready", 2)
    jobs[1].signal(signal.SIGINT)
    jobs[0].await_output("saving", 2)
    jobs[0].signal(signal.SIGINT)
    jobs[0].await_output("press Ctrl-C again")
    (hosts.cwd / "go").touch()
    assert [(job.wait(), job.out.count("saved")) for job in jobs] == [(130, 2)] * 2


def test_a_node_whose_reader_has_stalled_still_stops(hosts):
    command = sh(f"[[ $RANK != 3 ]] || yes & {IDLE}")
    member = hosts.start("dslaunch", *by_hand(1), *command, host="worker-2")
    Job(hosts, "dslaunch", *by_hand(0), *command, host="worker-1").await_ranks(4)
    member.send_signal(signal.SIGTERM)
    assert member.wait(30) == 143


def test_linked_nodes_that_are_cut_apart_both_end(hosts):
    jobs = start_nodes(hosts, 2, lambda node: [*by_hand(node), "--heartbeat_timeout=2", *sh(FAMILY)])
    jobs[0].await_ranks(4)
    hosts.cut("worker-2")
    assert [job.wait() for job in jobs] == [1, 1]
    assert "lost worker-2" in verdict(jobs[0].err)
    assert "lost node 0 at worker-1:29500: no heartbeat" in verdict(jobs[1].err)
    assert_nothing_left(hosts)


def rendezvous(nodes):
    return [f"--nnodes={nodes}", "--rdzv_backend=c10d", "--rdzv_endpoint=worker-1", "--rdzv_conf=last_call_timeout=0.2"]


@pytest.mark.parametrize("signalled", ["dslaunch", "agent"])
def test_an_elastic_rendezvous_grows_and_shrinks(hosts, signalled):
    command = ["dslaunch", *rendezvous("1:2"), *sh(f"echo attempt $TORCHELASTIC_RESTART_COUNT of $WORLD_SIZE; {IDLE}")]
    first = Job(hosts, *command, host="worker-1")
    first.await_output("attempt 0 of 1")
    second = Job(hosts, *command, host="worker-2")
    second.await_output("attempt 1 of 2")
    first.await_output("attempt 1 of 2")
    os.kill(parent_of(first.await_ranks(2)[1]) if signalled == "agent" else second.process.program_pid, signal.SIGTERM)
    first.await_output("attempt 2 of 1")
    assert "changes from 1 to 2" in first.err and "changes from 2 to 1" in first.err
    assert second.wait() == 143


def test_a_node_that_leaves_a_rendezvous_saves_before_the_others_start_again(hosts):
    save = "sleep 1; echo saved $TORCHELASTIC_RESTART_COUNT >>story; exit"
    worker = f"[[ $RANK == 0 ]] || trap '{save}' TERM; echo start of $WORLD_SIZE | tee -a story; sleep 900 & wait"
    command = ["dslaunch", *rendezvous("1:2"), *sh(worker)]
    first = Job(hosts, *command, host="worker-1")
    first.await_output("start of 1")
    second = Job(hosts, *command, host="worker-2")
    second.await_output("start of 2")
    second.signal(signal.SIGTERM)
    first.await_output("start of 1", 2)
    wait_until(lambda: (hosts.cwd / "story").read_text().count("start of 1") == 2, "the story's end")
    assert (hosts.cwd / "story").read_text().splitlines()[-2:] == ["saved 1", "start of 1"]
    assert second.wait() == 143


def test_a_faulty_latecomer_is_turned_away_without_a_restart(hosts):
    first = Job(hosts, "dslaunch", *rendezvous("1:2"), *sh(IDLE), host="worker-1")
    ranks = first.await_ranks(1)
    late = hosts.run("dslaunch", *rendezvous("1:3"), *sh(IDLE), host="worker-2")
    assert late.returncode == 1 and "it expects 3 nodes, but node 0 expects 2" in late.stderr
    assert first.await_ranks(1) == ranks and "start again" not in first.err


def test_a_rendezvous_without_a_common_secret_names_the_variable(hosts):
    jobs = start_nodes(
        hosts, 2, lambda node: [*rendezvous(2), "touch", "ran"], lambda node: {"HOME": hosts.cwd / str(node)}
    )
    assert [(job.wait(), "DS_JOB_SECRET" in job.err) for job in jobs] == [(1, True)] * 2
    assert not (hosts.cwd / "ran").exists()


STRAY_CALLERS = """
import os, socket, sys, time
held = [socket.create_connection(("worker-1", int(sys.argv[1]))) for _ in range(200)]
for connection, text in zip(held, [b"GET / HTTP/1.0\\r\\n\\r\\n", os.urandom(4096), b"\\xff" * 100]):
    connection.sendall(text)
print("connected", flush=True)
time.sleep(900)
"""


def test_strangers_at_a_meetings_port_change_nothing(hosts):
    secret = {"DS_JOB_SECRET": "ours"}
    leader = Job(hosts, "dslaunch", *by_hand(0), *WHERE, host="worker-1", env=secret)
    wait_until(lambda: hosts.run("ss", "-Hltn", "sport = 29500", host="worker-1").stdout, "the port")
    Job(hosts, "python3", "-c", STRAY_CALLERS, "29500", host="worker-3").await_output("connected")
    other_job = hosts.run("dslaunch", *by_hand(1), "touch", "ran", host="worker-3", env={"DS_JOB_SECRET": "theirs"})
    assert other_job.returncode == 1 and "has another secret" in other_job.stderr
    member = Job(hosts, "dslaunch", *by_hand(1), *WHERE, host="worker-2", env=secret)
    assert one_line_each(output_of([leader, member])) == TWO_BY_TWO
    assert not (hosts.cwd / "ran").exists()


def test_strangers_at_the_agents_port_change_nothing_and_it_closes(hosts):
    os.mkfifo(hosts.cwd / "gate")
    script(hosts.cwd / "bin/mpiexec.hydra", '#!/bin/sh\nread -r _ < gate\nexec /usr/bin/mpiexec.hydra "$@"\n')
    env = {"PATH": f"{hosts.cwd}/bin:{hosts.environment['PATH']}"}
    job = Job(hosts, "dslaunch", "-H", "hosts", "--launcher=mpich", *sh(IDLE), host="worker-1", env=env)

    def ports():
        lines = hosts.run("ss", "-Hltnp", host="worker-1").stdout.splitlines()
        return [line.split()[3].rpartition(":")[2] for line in lines if '"dslaunch"' in line]

    (port,) = wait_until(ports, "the port")
    Job(hosts, "python3", "-c", STRAY_CALLERS, port, host="worker-3").await_output("connected")
    agent = ["dslaunch-agent", "dial", "0", "-", port, "worker-1"]
    assert "another job listens there" in hosts.run(*agent, host="worker-3", env={"DS_AGENT_KEY": "guess"}).stderr
    (hosts.cwd / "gate").write_text("\n")
    job.await_ranks(4)
    assert ports() == []
