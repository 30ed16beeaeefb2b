"""A run is never lost, and goes on in any layout."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import time

import gpt2_case as case
import numpy as np
import pytest
from training import DS_TRAIN, REFERENCES, ROOT, Job, Trainer, assert_same_run, from_step, parallel, start_ranks, zero

ENDLESS = 10**9


@pytest.fixture
def save(tmp_path):
    return tmp_path / "checkpoints"


def finished(save):
    return sorted(path.name for path in save.glob("step-*") if not path.suffix)


@pytest.mark.parametrize(("before", "after"), [((3, 3), (1, 2)), ((0, 2), (3, 3)), ((2, 2), (0, 1))])
def test_a_checkpoint_resumes_in_another_layout(train, save, before, after):
    config = case.RUNS["warmup-decay"]
    train(config | zero(before[0]), before[1], steps=8, save=save)
    result = train(config | zero(after[0], accumulation=2, reduce_bucket_size=3000), after[1], save=save)
    assert result["step"] == list(range(9, 21))
    assert_same_run(result, from_step(REFERENCES["warmup-decay"], 9))
    assert f"changed: zero_optimization.stage: {before[0]} -> {after[0]}" in result.output


def test_a_checkpoint_moves_between_devices(train, save):
    train(steps=7, save=save, device="cpu")
    train(steps=14, save=save)
    assert_same_run(train(save=save, device="cpu"), from_step(REFERENCES["adamw"], 15))


@pytest.mark.parametrize("name", ["one-cycle", "lamb", "muon", "sgd-dampened", "groups"])
def test_the_same_layout_goes_on_bit_for_bit(train, save, name):
    fp16 = {"enabled": True, "initial_scale_power": 21, "loss_scale_window": 3}
    config = case.RUNS[name] | zero(2) | {"fp16": fp16}
    flags = {"ranks": 2, "dropout": 0.1, "no_shuffle": None, "deterministic": True}
    whole = train(config, steps=30, **flags)
    first, second = (train(config, steps=steps, save=save, **flags) for steps in (13, 30))
    for key in ("loss", "grad_norm", "lr", "loss_scale", "skipped"):
        assert first[key] + second[key] == whole[key]


def test_the_first_format_still_opens(train, save):
    """The fixture is step 8 of this run on two ranks at stage 2, as format 1 wrote it. It must never be made again."""
    shutil.copytree(ROOT / "tests/fixtures/checkpoint-format-1", save)
    assert_same_run(train(case.RUNS["warmup-decay"], save=save), from_step(REFERENCES["warmup-decay"], 9))


def test_shards_are_safetensors_under_global_names(train_on_cpu, save):
    train_on_cpu(case.ADAMW | zero(3), ranks=3, steps=0, save=save)
    shards = [case.read_safetensors(path) for path in sorted(save.glob("step-00000000/*.safetensors"))]
    for name, values in case.weights().items():
        assert np.array_equal(
            np.concatenate([shard[name].ravel() for shard in shards if name in shard]), values.ravel()
        )


def test_weights_alone_refresh_the_masters(train, save, tmp_path):
    bf16 = {"bf16": {"enabled": True}}
    train(case.ADAMW | bf16, steps=5, save=save, export=tmp_path / "trained")
    still = case.optimizer("AdamW", lr=0) | bf16 | zero(1)
    result = train(still, ranks=2, steps=2, init_from=save, export=tmp_path / "after")
    assert result["step"] == [1, 2]
    trained, after = (case.read_safetensors(tmp_path / name / "model.safetensors") for name in ("trained", "after"))
    assert all(np.array_equal(trained[name], after[name]) for name in case.weights())


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda folder: flip_a_bit(folder / "rank-00001.safetensors", -50),
    "a cut shard": lambda folder: os.truncate(folder / "rank-00000.safetensors", 30000),
    "a missing shard": lambda folder: (folder / "rank-00001.safetensors").unlink(),
    "a cut manifest": lambda folder: os.truncate(folder / "manifest.json", 100),
    "another step": lambda folder: flip_a_bit(
        folder / "manifest.json", (folder / "manifest.json").read_text().index('"steps":10') + 9
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train_on_cpu, save, damage):
    train_on_cpu(case.ADAMW | zero(2), ranks=2, steps=10, save=save, save_interval=5)
    DAMAGE[damage](save / "step-00000010")
    result = train_on_cpu(case.ADAMW | zero(3), ranks=3, save=save, save_interval=5)
    assert f"the checkpoint {save}/step-00000010 is damaged: " in result.output
    assert_same_run(result, from_step(REFERENCES["adamw"], 6))
    assert (save / "step-00000010.damaged-1").exists()


def test_a_damaged_checkpoint_does_not_take_the_place_of_a_kept_one(train_on_cpu, save):
    train_on_cpu(steps=4, save=save, save_interval=2, keep=2)
    os.truncate(save / "step-00000004/rank-00000.safetensors", 30000)
    train_on_cpu(steps=5, save=save, keep=2)
    assert finished(save) == ["step-00000002", "step-00000005"]
    assert (save / "step-00000004.damaged-1").exists()


@pytest.mark.parametrize(("before", "after"), [(4, 12), (12, 4)])
def test_epochs_count_the_samples_before_a_change_of_the_batch(train_on_cpu, save, tmp_path, before, after):
    data = case.write_tokens(tmp_path / "sixty.bin", case.tokens()[: 60 * case.LENGTH + 1])
    decay = case.scheduler("WarmupDecayLR", warmup_num_steps=0, total_num_steps="auto")
    train_on_cpu(decay | {"train_batch_size": before}, data=data, steps=3, save=save)
    result = train_on_cpu(decay | {"train_batch_size": after}, 2, data=data, steps=None, epochs=1, save=save)
    steps = 3 + (60 - 3 * before) // after
    assert result["step"] == list(range(4, steps + 1))
    assert f'"total_num_steps":{steps}' in result.output and f"1.00 epochs in {steps} steps" in result.output


def test_a_run_never_starts_again_silently(train_on_cpu, save):
    train_on_cpu(steps=2, save=save)
    manifest = save / "step-00000002/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    assert "has format version 2" in train_on_cpu.refuses(save=save)
    manifest.unlink()
    assert "is whole" in train_on_cpu.refuses(save=save)


def test_old_checkpoints_go_only_when_asked(train_on_cpu, save):
    train_on_cpu(steps=7, save=save, save_interval=3)
    assert finished(save) == ["step-00000003", "step-00000006", "step-00000007"]
    train_on_cpu(steps=8, save=save, keep=2)
    assert finished(save) == ["step-00000007", "step-00000008"]


def test_another_run_is_refused_unless_forced(train_on_cpu, save, tmp_path):
    train_on_cpu(steps=2, save=save)
    data = case.write_tokens(tmp_path / "other.bin", case.tokens()[::-1])
    deeper = case.write_model(tmp_path / "deeper", n_layer=3)
    (deeper / "model.safetensors").unlink()
    assert "the data was" in train_on_cpu.refuses(save=save, data=data)
    assert "transformer.h.2.ln_1.weight was absent" in train_on_cpu.refuses(save=save, model=deeper)
    assert "the seed was 0 and is 4" in train_on_cpu.refuses(save=save, seed=4)
    assert "the optimizer's state was" in train_on_cpu.refuses(case.RUNS["sgd"], save=save)
    moved = shutil.copy(train_on_cpu.defaults["data"], tmp_path / "moved.bin")
    assert train_on_cpu(steps=3, save=save, data=moved)["step"] == [3]
    assert train_on_cpu(steps=4, save=save, data=data, model=deeper, force_resume=True)["step"] == [4]


def test_another_model_of_the_same_shapes_is_refused_and_a_moved_one_is_not(train_on_cpu, save, tmp_path):
    train_on_cpu(steps=2, save=save)
    tuned = case.write_model(tmp_path / "tuned", {name: 2 * values for name, values in case.weights().items()})
    for model in (tuned, case.write_model(tmp_path / "relu", activation_function="relu")):
        assert "the model was a folder with digest" in train_on_cpu.refuses(save=save, model=model)
    assert train_on_cpu(steps=3, save=save, model=case.write_model(tmp_path / "moved"))["step"] == [3]


def test_a_run_that_has_diverged_stops_and_keeps_its_last_good_checkpoint(train, save):
    config = case.optimizer("SGD", lr=1e12) | {"gradient_clipping": 0}
    assert "none has been for 20 steps" in train.refuses(config, steps=100, save=save, save_interval=1, keep=1)
    last_good = max(row["step"] for row in train.jobs[0].metrics() if not row["skipped"])
    assert finished(save)[0] == f"step-{last_good:08}"


def test_a_folder_in_use_is_locked(train_on_cpu, save):
    job = train_on_cpu.start(steps=ENDLESS, save=save)
    job.wait_until(job.metrics)
    assert f"is in use by process {job.processes[0].pid}" in train_on_cpu.refuses(save=save)


def test_ranks_that_see_different_folders_stop_at_the_start(train_on_cpu, tmp_path):
    message = train_on_cpu.refuses(ranks=2, save=lambda rank: tmp_path / f"disk-{rank}")
    assert "rank 1: this host does not see rank 0's" in message
    assert not train_on_cpu.jobs[0].metrics()


def test_sigusr1_saves_and_goes_on_and_sigterm_saves_and_stops(train, save):
    job = train.start(case.ADAMW | zero(2), ranks=2, steps=ENDLESS, save=save)
    job.wait_until(job.metrics)
    job.processes[1].send_signal(signal.SIGUSR1)
    job.wait_until(lambda: finished(save))
    saved = int(finished(save)[0][5:])
    job.wait_until(lambda: len(job.metrics()) > saved)
    job.processes[1].terminate()
    result = job.finish()
    assert result.codes == [143, 143]
    assert finished(save) == [f"step-{step:08}" for step in (saved, result["step"][-1])]


def test_stop_signals_are_harmless_to_the_very_end(train_on_cpu, bin_dir, tmp_path):
    """Under dslaunch the handler reads the agent's page, which must outlast the engine."""
    launcher = [bin_dir / "dslaunch", "--num_gpus=1", "sh", "-c", 'echo $$ >pid; exec "$@"', "sh"]
    job = train_on_cpu.start(prefix=launcher, steps=ENDLESS, save=tmp_path / "saves")
    job.wait_until(job.metrics)
    worker = os.pidfd_open(int((tmp_path / "pid").read_text()))
    with contextlib.suppress(ProcessLookupError):
        while True:
            signal.pidfd_send_signal(worker, signal.SIGTERM)
            time.sleep(0.00005)
    os.close(worker)
    result = job.finish()
    assert result.codes == [143], result.output


def test_a_storm_of_signals_changes_no_number(train_on_cpu):
    flags = {"model": "tiny", "data": "random", "seq_len": 64, "steps": 40}  # products deep enough to move the stack
    job = train_on_cpu.start(None, **flags)
    job.wait_until(job.metrics)
    while job.processes[0].poll() is None:
        job.processes[0].send_signal(signal.SIGUSR1)
        time.sleep(0.0002)
    result = job.finish()
    assert result.codes == [0], result.output[-300:]
    assert_same_run(result, train_on_cpu(None, **flags), tolerance=0)


def test_a_rank_does_not_wait_for_a_dead_peer(train, save):
    job = train.start(case.ADAMW | zero(2), ranks=2, steps=ENDLESS, save=save)
    job.wait_until(job.metrics)
    job.processes[1].kill()
    job.processes[0].terminate()
    result = job.finish()
    assert result.codes == [1, -9]
    assert "connection to another rank was lost" in result.output


@pytest.mark.parametrize("caught_past", ["step", "engine", "world"])
@pytest.mark.parametrize("keys", [{"stage": 3}, {"stage": 2, "offload_optimizer": {"device": "cpu"}}], ids=str)
@pytest.mark.parametrize("train", ["cuda"], indirect=True)
def test_a_program_can_catch_the_death_of_a_peer_and_go_on(train, tmp_path, keys, caught_past):
    """Freeing a graph or memory waits for the device, on which the collective with the dead rank still runs."""
    command = [DS_TRAIN.parents[1] / "tests/survivor", caught_past, json.dumps(keys)]
    train.jobs.append(Job(start_ranks(command, 2, tmp_path), tmp_path / "none"))
    result = train.jobs[-1].finish()
    assert result.codes == [0, 9] and "connection to another rank was lost" in result.output


@pytest.mark.parametrize(("killed", "waiting"), [(2, 0), (0, 2)])
def test_a_rank_ends_if_a_peer_dies_while_it_waits_for_another(train_on_cpu, killed, waiting):
    """The same wait as for a message that Gloo forgets to fail, which no test can bring about at will."""
    job = train_on_cpu.start(case.ADAMW | parallel(stages=3) | zero(0, 12), ranks=3, steps=ENDLESS)
    job.wait_until(job.metrics)
    job.processes[1].send_signal(signal.SIGSTOP)
    job.processes[killed].kill()
    assert job.processes[waiting].wait() == 1
    assert "connection to another rank was lost" in job.processes[waiting].stdout.read()


def test_dslaunch_does_not_blame_a_rank_that_its_watch_ended(train_on_cpu, bin_dir, tmp_path):
    """Rank 2's wrapper hides its end. The first to exit is rank 0, which waits for the frozen rank 1."""
    wrapper = 'echo $$ >pid.$RANK; [ $RANK = 2 ] || exec "$@"; "$@" & echo $! >pid.2; wait; exit 0'
    launcher = [bin_dir / "dslaunch", "--num_gpus=3", "--grace=1", "sh", "-c", wrapper, "sh"]
    job = train_on_cpu.start(case.ADAMW | parallel(stages=3) | zero(0, 12), prefix=launcher, steps=ENDLESS)
    job.wait_until(job.metrics)
    for rank, number in [(1, signal.SIGSTOP), (2, signal.SIGKILL)]:
        os.kill(int((tmp_path / f"pid.{rank}").read_text()), number)
    assert "still needed rank 2" in job.finish().output


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_leaves_the_last_good_checkpoint(train_on_cpu, save, tmp_path):
    save.mkdir()
    script = f'mount -t tmpfs -o size=1m tmpfs {save} && "$@"; code=$?; cp -r {save} {tmp_path}/kept; exit $code'
    prefix = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("mounting a small disk needs the right to create namespaces")
    result = train_on_cpu.start(prefix=prefix, save=save, save_interval=4).finish()
    assert result.codes == [1] and result["step"][-1] == 20
    assert "ds_train: step 20 was not saved" in result.output and "No space left on device" in result.output
    assert sorted(os.listdir(tmp_path / "kept")) == ["lock", "step-00000004", "step-00000008"]
    assert_same_run(train_on_cpu(save=tmp_path / "kept"), from_step(REFERENCES["adamw"], 9))


@pytest.mark.timeout(600)  # it waits for some 300 flushes to the disk
def test_100_kills_while_saving_lose_no_finished_checkpoint(tmp_path, save):
    train = Trainer(tmp_path, "cpu")
    draw = random.Random(0)
    config = case.ADAMW | zero(2)
    newest, caught_writing, losses = 0, 0, {}
    for _ in range(100):
        job = train.start(config, ranks=2, steps=ENDLESS, save=save, save_interval=1, keep=2)
        try:
            job.wait_until(job.metrics)
            time.sleep(draw.uniform(0, 0.02))
            draw.choice(job.processes).kill()
        finally:
            job.kill()
        result = job.finish()
        assert result["step"][0] == newest + 1 and "damaged" not in result.output
        losses |= dict(zip(result["step"], result["loss"], strict=True))
        caught_writing += any(save.glob("*.partial"))
        steps = [int(name[5:]) for name in finished(save)]
        assert max(steps, default=0) >= newest
        newest = max(steps, default=0)
    assert caught_writing >= 10
    assert train(config, ranks=2, steps=len(losses))["loss"] == [losses[step] for step in sorted(losses)]
