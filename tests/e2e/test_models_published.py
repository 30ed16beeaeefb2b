"""Published models give transformers' results, and exports load there. These download about 1.3 GB."""

import json
import os
import subprocess
from pathlib import Path

import models_case as case
import pytest
from data_files import write_records
from gpt2_case import optimizer
from text_case import SENTENCES
from training import REFERENCE_PYTHON, needs_reference_python, zero

pytest_plugins = ["data_fixtures"]
pytestmark = [needs_reference_python, pytest.mark.usefixtures("private_cache"), pytest.mark.timeout(1800)]

CONFIG = {"train_batch_size": 2} | optimizer("AdamW", lr=2e-5)
PROMPT = "The capital of France is"


@pytest.fixture(scope="module")
def peer():
    """One process for all the tests, since importing transformers takes longer than most of them."""
    command = [REFERENCE_PYTHON, Path(__file__).with_name("models_peer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, **pipes) as process:

        def ask(*request):
            print(json.dumps(request, default=str), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def assert_same_score(row, expected):
    assert row["eval_loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert row["eval_accuracy"] == pytest.approx(expected["accuracy"], rel=1e-5)


@pytest.mark.parametrize("name", case.CASES)
def test_a_trained_export_loads_and_scores_the_same(train_on_cpu, read, peer, tmp_path, name):
    flags = case.prepare(tmp_path, name)
    result = train_on_cpu(CONFIG | zero(3), 2, steps=2, eval_data=flags["data"], export="export", **flags)
    assert_same_score(result.metrics[-1], peer("score", tmp_path / "export", read.samples(**flags)))


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("openai-community/gpt2", lambda text: {"text": text}),
        ("google-bert/bert-base-uncased", lambda text: {"text": text}),
        ("google-bert/bert-base-uncased", lambda text: {"text": text, "label": len(text) % 3}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", lambda text: {"prompt": text[:9], "completion": text[9:]}),
    ],
    ids=["gpt2", "bert-mlm", "bert-classify", "smollm2"],
)
def test_a_published_model_before_and_after_fine_tuning(train_on_cpu, read, peer, tmp_path, name, record):
    model, export = peer("download", name), tmp_path / "export"
    data = write_records(tmp_path / "data.jsonl", map(record, SENTENCES[:6]))
    flags = {"model": model, "data": data, "seq_len": 40}
    samples = read.samples(**flags)
    if "label" not in record(""):
        assert_same_score(
            train_on_cpu(CONFIG, steps=0, eval_data=data, **flags).metrics[0], peer("score", model, samples)
        )

    generates = "bert" not in name
    flags |= {"sample": PROMPT, "sample_tokens": 12} if generates else {}
    result = train_on_cpu(CONFIG, steps=2, eval_data=data, export=export, **flags)
    assert result.output.count("warning") == 1 and "is also trained on" in result.output
    assert_same_score(result.metrics[-1], peer("score", export, samples))
    if generates:
        assert result.output.endswith(PROMPT + peer("continue", export, PROMPT) + "\n")
        assert peer("describe", export) == peer("describe", model)
