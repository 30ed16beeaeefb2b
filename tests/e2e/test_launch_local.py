"""dslaunch on one host: its command line, the workers' arguments and environment, and their devices."""

import json
import os
import socket
import subprocess
import sys

import pytest
from launching import Job, one_line_each, script, sh

pytest_plugins = ["launch_fixtures"]

SHOW = "import json, os, sys; print(json.dumps({'argv': sys.argv, 'env': dict(os.environ), 'python': sys.executable}))"


def launch(here, *arguments, **options):
    """What each worker of show.py saw."""
    (here.cwd / "show.py").write_text(SHOW)
    output = here.run("dslaunch", *arguments, check=True, **options).stdout
    return [json.loads(line) for line in one_line_each(output) or [output]]


def dry_run(here, *arguments, **options):
    return json.loads(here.run("dslaunch", "--dry_run", "--json", *arguments, check=True, **options).stdout)


def test_workers_get_the_rank_variables_of_both_launchers(here):
    seen = launch(here, "--num_gpus", "2", "show.py", env={"TORCHELASTIC_USE_AGENT_STORE": "True", "MASTER_PORT": "1"})
    for rank, worker in enumerate(seen):
        expected = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], str(rank))
        expected |= dict.fromkeys(["WORLD_SIZE", "LOCAL_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], "2")
        expected |= {"CROSS_RANK": "0", "GROUP_RANK": "0", "CROSS_SIZE": "1", "GROUP_WORLD_SIZE": "1"}
        expected |= {"MASTER_ADDR": "127.0.0.1", "CUDA_VISIBLE_DEVICES": "0,1", "TORCHELASTIC_USE_AGENT_STORE": "False"}
        assert expected.items() <= worker["env"].items()
        assert not {"OMP_NUM_THREADS", "DS_TERMINAL"} & worker["env"].keys()
    assert seen[0]["env"]["MASTER_PORT"] == seen[1]["env"]["MASTER_PORT"] != "1"


@pytest.mark.parametrize(
    ("flags", "env"), [(["--nproc-per-node", "2"], {}), ([], {"PET_NPROC_PER_NODE": "2", "PET_NNODES": "1"})]
)
def test_a_torchrun_flag_or_variable_selects_its_behaviour(here, flags, env):
    _, second = launch(here, *flags, "show.py", "x", env=env)
    assert second["argv"] == ["show.py", "x"]
    assert second["env"]["OMP_NUM_THREADS"] == "1"
    assert "CUDA_VISIBLE_DEVICES" not in second["env"]


def test_local_rank_goes_to_scripts_as_deepspeed_passes_it(here):
    assert launch(here, "--num_gpus=2", "show.py", "--lr", "1")[1]["argv"] == ["show.py", "--local_rank=1", "--lr", "1"]
    assert launch(here, "--num_gpus=2", "--module", "show", "x")[1]["argv"][1:] == ["--local_rank=1", "x"]
    assert launch(here, "--num_gpus=2", "--no_local_rank", "show.py")[1]["argv"] == ["show.py"]
    script(here.cwd / "wrapper", '#!/bin/sh\necho "$@"\n')
    for arguments, printed in [
        (["--no_python", "wrapper"], "--local_rank=0 x\n"),
        (["./wrapper"], "x\n"),
        (["--no_python", "/bin/echo"], "x\n"),
        (["echo"], "x\n"),
    ]:
        assert here.run("dslaunch", "--num_gpus=1", *arguments, "x").stdout == printed


def test_scripts_run_under_the_users_python(here):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", here.cwd / "venv"], check=True)
    python = str(here.cwd / "venv/bin/python")
    assert launch(here, "--num_gpus=1", "show.py", env={"VIRTUAL_ENV": str(here.cwd / "venv")})[0]["python"] == python
    assert launch(here, "--standalone", "show.py", env={"PYTHON_EXEC": python})[0]["python"] == python
    sourced = launch(here, "--num_gpus=1", "--venv_script", "venv/bin/activate", "show.py")[0]
    assert sourced["python"] == python + "3"


@pytest.mark.parametrize("flag", ["--venv_script=./setup", "--agent_prefix=./setup"])
def test_the_callers_conda_does_not_override_a_script_or_a_container(here, flag):
    for name in ("base", "own"):
        script(here.cwd / name / "bin/python3", f"#!/bin/sh\necho {name} $LD_LIBRARY_PATH $CUDA_HOME\n")
    setup = f"export PATH={here.cwd}/own/bin:/usr/bin:/bin LD_LIBRARY_PATH=/own; unset CUDA_HOME"
    script(here.cwd / "setup", f'#!/bin/sh\n{setup}\n[ $# = 0 ] || exec "$@"\n')
    caller = {"CONDA_PREFIX": str(here.cwd / "base"), "LD_LIBRARY_PATH": "/base", "CUDA_HOME": "/cuda"}
    assert here.run("dslaunch", "--num_gpus=1", flag, "-m", "train", env=caller).stdout == "own /own /cuda\n"


def test_a_number_of_workers_may_agree_with_a_filter(here, fake_gpus):
    command = ["dslaunch", "--nproc_per_node=3", "-e", "localhost:1", "printenv", "CUDA_VISIBLE_DEVICES"]
    assert here.run(*command, env=fake_gpus(4), check=True).stdout.split()[1::2] == ["0,2,3"] * 3
    command = ["dslaunch", "--nproc_per_node=2", "-i", "localhost:0,1", "--oversubscribe", "printenv", "RANK"]
    assert sorted(here.run(*command, env=fake_gpus(1), check=True).stdout.split()[1::2]) == ["0", "1"]


def test_a_file_in_the_directory_does_not_shadow_a_program_on_the_path(here):
    script(here.cwd / "echo", "#!/bin/sh\nexit 1\n")
    assert here.run("dslaunch", "--num_gpus=1", "echo", "real").stdout == "real\n"


def test_programs_are_found_beside_dslaunch(here, bin_dir):
    result = here.run(bin_dir / "dslaunch", "--num_gpus=1", "dslaunch", "--version", env={"PATH": "/nowhere"})
    assert result.stdout.startswith("dslaunch 0.")


def test_devices_follow_the_hosts_gpus_and_cuda_visible_devices(here, fake_gpus):
    def devices(*flags, **env):
        command = sh("echo $WORLD_SIZE $LOCAL_RANK $CUDA_VISIBLE_DEVICES")
        output = here.run("dslaunch", *flags, *command, env=fake_gpus(4) | env, check=True).stdout
        return (one_line_each(output) or [output.strip()])[-1]

    assert devices() == "4 3 0,1,2,3"
    assert devices("--num_nodes", "1", CUDA_VISIBLE_DEVICES="3,1") == "2 1 3,1"
    assert devices("--num_gpus", "1", CUDA_VISIBLE_DEVICES="GPU-00000002,GPU-00000001") == "1 0 GPU-00000002"
    assert devices("-i", "localhost:1", CUDA_VISIBLE_DEVICES="2,3") == "1 0 3"
    assert devices("--export", "CUDA_VISIBLE_DEVICES=1", CUDA_VISIBLE_DEVICES="2,3") == "1 0 1"
    assert devices("--nproc_per_node", "gpu", "--virtual_local_rank", CUDA_VISIBLE_DEVICES="3,1") == "2 0 1"
    assert devices("--num_gpus", "5", "--oversubscribe") == "5 4 0,1,2,3"
    assert devices("--num_gpus", "5", CUDA_VISIBLE_DEVICES="") == "5 4"


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 2, "no program is named"),
        (["--autotuning", "tune", "true"], 2, "--autotuning tune is not supported"),
        (["--logs-specs", "mine", "true"], 2, "--logs_specs mine is not supported"),
        (["--rdzv-backend", "etcd", "true"], 2, "--rdzv_backend etcd is not supported"),
        (["--rdzv-conf", "protocol=https", "true"], 2, "--rdzv_conf protocol is not supported"),
        (["--nproc-per-node", "xpu", "true"], 2, "--nproc_per_node xpu is not supported"),
        (["--launcher_args=-f 8", "true"], 2, "--launcher_args has '-f'"),
        (["--launcher", "rsh", "true"], 2, "--launcher is 'rsh'"),
        (["-i", "localhost", "--num_gpus", "1", "true"], 2, "--include and --num_gpus cannot be used together"),
        (["--module", "--no_python", "x"], 2, "--module and --no_python cannot be used together"),
        (["--num_gpus", "0", "true"], 2, "--num_gpus is '0', but must be a whole number from 1"),
        (["--node_rank", "1", "true"], 2, "--node_rank needs --no_ssh"),
        (["--no_ssh", "--num_nodes", "2", "--node_rank", "2", "true"], 2, "the node rank is 2, but there are 2 nodes"),
        (["--num_nodes", "2", "true"], 1, "2 nodes are asked for, but the job has only 1 host"),
        (["-H", "absent", "true"], 1, "cannot open absent: No such file"),
        (["-H", "bad", "true"], 1, "bad:2: slots is 'two'"),
        (["-H", "huge", "true"], 1, "huge:1: 'n[0-999999999]' has more entries than the limit"),
        (["--num_gpus", "3", "true"], 1, "localhost: --num_gpus 3 asks for 3 GPUs, but the host has 2"),
        (["--nproc_per_node=2", "-e", "localhost:0", "true"], 1, "does not agree with --exclude, which leaves 1 slot"),
        (["absent.py"], 1, "localhost: cannot read absent.py: No such file"),
        (["absent"], 1, "localhost: absent is not on the PATH"),
        (["./bad"], 1, "./bad is not an executable file"),
        (["--venv_script", "absent", "true"], 1, "--venv_script absent failed"),
        (["--log_dir", "bad/logs", "true"], 1, "cannot create the log folder bad/logs"),
    ],
)
def test_bad_input_gets_one_message(here, fake_gpus, arguments, code, message):
    (here.cwd / "bad").write_text("localhost slots=1\nlocalhost slots=two\n")
    (here.cwd / "huge").write_text("n[0-999999999] slots=8\n")
    result = here.run("dslaunch", *arguments, env=fake_gpus(2))
    assert (result.returncode, result.stdout, result.stderr.count("dslaunch: ")) == (code, "", 1)
    assert message in result.stderr


def test_a_broken_driver_is_reported_and_can_be_done_without(here, fake_gpus):
    broken = fake_gpus(2) | {"FAKE_NVML_FAULT": "mismatch"}
    assert "version mismatch" in here.run("dslaunch", "true", env=broken).stderr
    here.run("dslaunch", "true", env=broken | {"CUDA_VISIBLE_DEVICES": ""}, check=True)


def test_a_script_that_cannot_be_executed_is_explained(here):
    script(here.cwd / "dos", "#!/bin/sh\r\ntrue\r\n")
    result = here.run("dslaunch", "--num_gpus=1", "./dos")
    assert result.returncode == 127
    assert "could not start" in result.stderr and "DOS line ends" in result.stderr


def test_a_busy_port_is_reported_and_two_jobs_get_different_ones(here):
    first = Job(here, "dslaunch", "--num_gpus=1", *sh("echo $MASTER_PORT; sleep 900"))
    first.await_output("\n", 2)
    with socket.create_server(("127.0.0.1", int(first.out))):
        assert here.run("dslaunch", "--num_gpus=1", *sh("echo $MASTER_PORT"), check=True).stdout != first.out
        busy = here.run("dslaunch", "--master_port", first.out.strip(), "touch", "ran")
    assert busy.returncode == 1
    assert f"cannot listen on port {first.out.strip()}: Address already in use" in busy.stderr
    assert not (here.cwd / "ran").exists()


def test_dry_run_says_what_would_run_and_why_without_secrets(here):
    (here.cwd / "hosts").write_bytes(b"\xef\xbb\xbfgpu[01-02]\tSLOTS = 2 # A100\r\nme@big slots=4 port=2222\r\n")
    (here.cwd / ".deepspeed_env").write_text("# mine\nLIBS=/opt:$LIBS\n")
    env = {"HF_TOKEN": "hunter2", "https_proxy": "http://me:hunter2@proxy", "NCCL_DEBUG": "INFO"}
    arguments = ["-H", "hosts", "-e", "gpu02:0", "--master_port=1234", "train.py", "--api-key", "hunter2"]
    plan = dry_run(here, *arguments, env=env)
    assert [(host["name"], host["devices"]) for host in plan["hosts"]] == [
        ("gpu01", ["0", "1"]),
        ("gpu02", ["1"]),
        ("big", ["0", "1", "2", "3"]),
    ]
    worker = plan["hosts"][2]["workers"][0]
    assert (worker["rank"], worker["device"], worker["environment"]["WORLD_SIZE"]) == (3, "3", "7")
    assert worker["argv"][2:] == ["train.py", "--local_rank=3", "--api-key", "***"]
    assert (plan["master_addr"], plan["master_port"], plan["master_port_origin"]) == ("gpu01", 1234, "--master_port")
    assert {"name": "LIBS", "value": "/opt:${LIBS}", "origin": f"{here.cwd}/.deepspeed_env:2"} in plan["environment"]

    text = here.run("dslaunch", "--dry-run", *arguments, env=env, check=True).stdout
    assert "NCCL_DEBUG=INFO (environment)" in text and "rank 2, local rank 0, device 1" in text
    assert "hunter2" not in text + json.dumps(plan)


def test_sample_hostfiles(here, root):
    sizes = {
        path.name: dry_run(here, "-H", path, "--oversubscribe", "true")["world_size"]
        for path in (root / "hostfiles").iterdir()
    }
    assert sizes == {"local": 2, "two-hosts": 16, "ranges": 140, "mpich": 12}


def test_binding_uses_the_real_cores(here):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    cores = sorted(os.sched_getaffinity(0))[:2]
    command = sh("echo $OMP_NUM_THREADS $(grep Cpus_allowed_list /proc/self/status)")
    flags = ["--num_gpus=2", "--bind_cores_to_rank", "--bind_core_list", f"{cores[1]},{cores[0]}"]
    bound = one_line_each(here.run("dslaunch", *flags, *command, check=True).stdout)
    assert bound == [f"1 Cpus_allowed_list: {core}" for core in reversed(cores)]
    assert "KMP_AFFINITY" in here.run("dslaunch", *flags, "true", env={"KMP_AFFINITY": "compact"}).stderr


TWO_NODES = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" {sets[all]} allowed_cpuset="0x3" allowed_nodeset="0x3">{packages}</object>
</topology>"""
PACKAGE = """<object type="Package" os_index="{i}" {sets}>
<object type="NUMANode" os_index="{i}" {sets} local_memory="1000000"/>
<object type="Core" os_index="{i}" {sets}><object type="PU" os_index="{i}" {sets}/></object>
<object type="PCIDev" pci_busid="0000:{bus:02x}:00.0" pci_type="0302 [10de:2330] [10de:16c1] a1"/>
</object>"""


def test_numa_binding_goes_to_the_node_of_the_gpu(here, fake_gpus, unlike_gpus):
    if not {0, 1} <= os.sched_getaffinity(0):
        pytest.skip("needs cores 0 and 1")
    kinds = ["cpuset", "complete_cpuset", "nodeset", "complete_nodeset"]
    sets = {key: " ".join(f'{kind}="0x{mask}"' for kind in kinds) for key, mask in [(0, 1), (1, 2), ("all", 3)]}
    # GPU 0 hangs on the second node, and GPU 1 on the first.
    packages = "".join(PACKAGE.format(i=i, sets=sets[i], bus=0x11 - i) for i in range(2))
    (here.cwd / "machine.xml").write_text(TWO_NODES.format(sets=sets, packages=packages))
    command = ["--numa_binding=node", "grep", "Cpus_allowed_list", "/proc/self/status"]

    def run(variables, *flags):
        return here.run("dslaunch", *flags, *command, env=variables | {"HWLOC_XMLFILE": "machine.xml"})

    def cores(variables, *flags):
        result = run(variables, *flags)
        assert result.returncode == 0, result.stderr
        return [line.split()[-1] for line in sorted(result.stdout.splitlines())]

    assert cores(fake_gpus(2)) == ["1", "0"]
    # Numbers are CUDA's, under the workers' own variables.
    assert cores(unlike_gpus) == ["0", "1"]
    assert cores(unlike_gpus | {"CUDA_VISIBLE_DEVICES": "1"}) == ["1"]
    assert cores(unlike_gpus | {"CUDA_VISIBLE_DEVICES": "GPU-00000001"}) == ["0"]
    assert cores(unlike_gpus, "--export=CUDA_DEVICE_ORDER=PCI_BUS_ID") == ["1", "0"]
    assert cores(unlike_gpus | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "--export=CUDA_DEVICE_ORDER=FASTEST_FIRST") == [
        "0",
        "1",
    ]
    assert "set CUDA_DEVICE_ORDER=PCI_BUS_ID" in run(unlike_gpus | {"FAKE_NVML_FAULT": "no cuda"}).stderr


def test_the_workers_of_a_job_share_an_id_that_no_other_job_has(here):
    def ids():
        result = here.run("dslaunch", "--num_gpus=2", "printenv", "DS_JOB_ID", env={"DS_JOB_ID": "outer"}, check=True)
        return one_line_each(result.stdout)

    first, second = ids(), ids()
    assert first[0] == first[1] != second[0] == second[1]


def test_save_pid(here):
    process = here.start(
        "dslaunch", "--save_pid", "--num_gpus=1", *sh('read -r file; cat "$file"'), stdin=subprocess.PIPE
    )
    path = f"/tmp/{process.pid}.deepspeed"
    assert process.communicate(path + "\n")[0] == str(process.pid)
    assert not os.path.exists(path)


def test_the_agent_needs_nothing_but_libc(bin_dir):
    listing = subprocess.run(["readelf", "-d", bin_dir / "dslaunch-agent"], capture_output=True, text=True).stdout
    needed = [line.split("[")[1].split(".")[0] for line in listing.splitlines() if "NEEDED" in line]
    assert "libc" in needed
    assert all(name in ("libc", "libm") or name.startswith("ld-linux") for name in needed)


def test_the_reference_lists_every_flag(here, root):
    completion = here.run("dslaunch", "--print_completion", "tcsh", check=True).stdout
    flags = [f"--{name}" for name in completion.split("(")[1].split(")")[0].split()]
    manual = (root / "docs" / "dslaunch.md").read_text()
    assert len(flags) > 50
    assert [flag for flag in flags if flag not in manual] == []
