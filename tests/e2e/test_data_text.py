"""Text and JSON Lines become the right samples, or one clear error. Bytes are the tokens, unless a test says so."""

import gzip
import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import text_case
from data_files import Reader, write_records

pytest_plugins = ["data_fixtures"]

CLS, SEP, END, MASK = 2, 3, 3, 26
LINES = "one line\nand another\n\nthe last\n"


def ended(*texts):
    return [token for text in texts for token in (*text.encode(), END)]


@pytest.mark.parametrize("saved", [LINES, "\ufeff" + LINES, LINES.replace("\n", "\r\n")], ids=["lf", "bom", "crlf"])
def test_one_text_is_its_bytes_in_windows(read, tmp_path, saved):
    (tmp_path / "text").write_bytes(saved.encode())
    data = list(LINES.encode())
    expected = [{"tokens": data[j : j + 7], "labels": data[j + 1 : j + 8]} for j in range(0, 28, 7)]
    assert read.samples("text", seq_len=7) == expected


def test_crlf_changes_no_token_of_a_long_text(read, tmp_path):
    (tmp_path / "text").write_bytes(text_case.LONG.replace("\n", "\r\n").encode())
    tokens = read.tokens("text", tokenizer=text_case.write_tokenizer(tmp_path / "tokenizer", "llama3"))
    assert text_case.digest(tokens) == text_case.references()["llama3"]["long"]


def test_each_file_of_a_folder_is_a_document(read, tmp_path):
    files = {"b.txt": "second", "a/deep.md": "first", "c": "third", "empty": "", ".hidden": "no", ".git/x": "no"}
    for name, text in files.items():
        (tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "corpus" / name).write_text(text)
    assert read.tokens("corpus") == ended("first", "second", "third")
    assert read.tokens(["corpus/c", "corpus/*.txt"]) == ended("third", "second")
    (tmp_path / "corpus/photo.png").write_bytes(b"\x89PNG\0")
    assert "corpus/photo.png is neither UTF-8 text nor" in read.refuses("corpus")


def test_a_folders_held_out_part_is_not_trained_on(read, tmp_path):
    for part in ("train-1", "train-2", "validation", "test"):
        write_records(tmp_path / f"{part}.jsonl", [{"text": part}])
    (tmp_path / "README.md").write_text("About this data")
    assert read.tokens(".") == ended("train-1", "train-2")
    (tmp_path / "notes.txt").write_text("More")
    assert "are data of different formats" in read.refuses(".")


@pytest.mark.parametrize("data", ["dev/corpus", "dev/corpus/*.txt"])
@pytest.mark.parametrize(
    "names",
    [
        ("train", "valid", "README"),
        ("train1", "test1"),
        ("code_eval_train", "code_eval_test"),
        ("train_test_split_train", "train_test_split_test"),
        ("training_data", "training_data_test"),
        ("train_eval", "eval"),
        ("dev_train", "test"),
    ],
)
def test_held_out_text_is_told_by_the_usual_names(read, tmp_path, data, names):
    (tmp_path / "dev/corpus").mkdir(parents=True)
    for name in names:
        (tmp_path / f"dev/corpus/{name}.txt").write_text(name)
    assert read.tokens(data) == list(names[0].encode())


@pytest.mark.parametrize("data", [".", "*", "train"])
def test_a_training_folder_is_taken_whole_whatever_its_files_are_called(read, tmp_path, data):
    for name in ("train/dev_forum.txt", "train/unit_test.txt", "valid/a.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert read.tokens(data) == ended("train/dev_forum.txt", "train/unit_test.txt")


@pytest.mark.parametrize("data", [".", "*/train", "*/train/*"])
def test_several_training_folders_are_taken_whole(read, tmp_path, data):
    names = ("de/train/wiki.txt", "en/train/dev_forum.txt")
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    assert read.tokens(data) == ended(*names)


@pytest.mark.parametrize(
    ("taken", "held_out"),
    [
        (["books_train/data", "wiki_train/train"], ["books_train/valid", "wiki_train/valid"]),
        (["code_eval/train/a", "wiki/train/b"], ["code_eval/test/a", "wiki/test/b"]),
        (["de/train/train", "en/train/train"], ["de/train/valid", "en/train/valid"]),
        (["de/train/train/a", "en/train/train/a"], ["de/train/val/a", "en/train/val/a"]),
        (["a_train/data", "b_train/train-00000-of-00001"], ["b_train/validation-00000-of-00001"]),
        (["de/train/code_eval/train", "en/train/train"], ["de/train/code_eval/test", "en/train/test"]),
    ],
)
def test_held_out_text_is_told_across_folders(read, tmp_path, taken, held_out):
    for name in taken + held_out:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.txt").write_text(name)
    assert read.tokens(".") == ended(*taken)


def test_a_file_that_is_both_trained_on_and_scored_is_named(read, tmp_path):
    for name in ("train.txt", "valid.txt"):
        (tmp_path / name).write_text(name)
    read.samples(["train.txt", "valid.txt"], eval_data=".", seq_len=4)
    assert "valid.txt is scored, but it is also trained on" in read.notes
    read.samples(".", eval_data=".", seq_len=4)
    assert "warning" not in read.notes


RECORDS = '{"text": "a\\r\\nb", "id": 1}\n{"text": ""}\n{"text": "\\u00e9\\ud83d\\ude42"}\n'


@pytest.mark.parametrize(
    "saved",
    [
        RECORDS,
        "\ufeff" + RECORDS,
        RECORDS.rstrip(),
        RECORDS.replace("\n", "\r\n"),
        RECORDS.replace("\n", "\r"),
        "\n \n" + RECORDS.replace("\n", " \n\t\n"),
    ],
    ids=["clean", "bom", "no-end", "crlf", "cr", "blank-lines"],
)
@pytest.mark.parametrize("name", ["data.jsonl", "data.txt"])
def test_records_are_documents_however_they_are_saved(read, tmp_path, saved, name):
    (tmp_path / name).write_bytes(saved.encode())
    assert read.tokens(name) == ended("a\r\nb", "é🙂")


def test_the_text_field_can_be_named(read, tmp_path):
    data = write_records(tmp_path / "code.jsonl", [{"content": "x = 1"}])
    assert 'code.jsonl:1 has no "text", nor "prompt" and "completion", but only: content' in read.refuses(data)
    assert read.tokens(data, text_field="content") == ended("x = 1")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"text": "cut', " is not a JSON object: parse error at column 14"),
        (b'{"text": "caf\xe9"}', " is not a JSON object"),
        (b'{"text": "a"}\0{"text": "b"}', " has a NUL at byte 13"),
        (b'"text"', " is not a JSON object"),
        (b'[{"text": "a"}]', " starts a JSON array"),
        (b'{"text": null}', ': "text" must be a string, but it is null'),
        (b'{"text": 5}', ': "text" must be a string, but it is 5'),
        (b'{"prompt": "a", "completion": "b"}', " has a prompt and a completion, but every record must have text"),
        (b'{"text": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", " is nested more than 100 levels deep"),
    ],
    ids=lambda value: value[:20],
)
def test_the_first_bad_record_is_named_by_its_line(read, tmp_path, line, message):
    good = b'{"text": "a fine record"}\r\n\n' * 20_000
    (tmp_path / "data.jsonl").write_bytes(good + line + b"\n" + good + b"worse\n")
    assert f"data.jsonl:40001{message}" in read.refuses("data.jsonl")
    assert not list(tmp_path.glob(".cache/dslaunch/*/*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"fine\n" * 99_999 + b"caf\xe9\n", "text:100000 is not UTF-8 (at byte 499998 of the file)"),
        ("text".encode("utf-16"), "it is UTF-16, so save it as UTF-8"),
        (gzip.compress(b"text"), "it is compressed, so unpack it"),
        (b"PAR1\0", "it is Parquet"),
        (b"", "has 0 tokens, but one sample needs 129"),
    ],
    ids=["latin-1", "utf-16", "gzip", "parquet", "empty"],
)
def test_what_is_not_text_is_refused(read, tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    assert message in read.refuses("text", tokenizer=text_case.write_tokenizer(tmp_path / "tokenizer", "gpt2"))


def test_a_line_past_the_limit_is_refused(read, tmp_path):
    with (tmp_path / "data.jsonl").open("w") as file:
        file.write('{"text": "a"}\n{"text": "' + "x" * 70_000)
        file.truncate(1 << 30)
    assert "data.jsonl:2 goes on for more than the limit of 64.0 MiB" in read.refuses("data.jsonl")


def test_a_pipe_is_refused_without_waiting(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe is not a regular file" in read.refuses("pipe")


def test_a_corpus_is_tokenised_once_until_something_changes(read, tmp_path):
    tokenizer = text_case.write_tokenizer(tmp_path / "tokenizer", "gpt2")
    (tmp_path / "text").write_text(text_case.LONG)

    def tokenises(reader=read):
        reader.samples("text", count=1, tokenizer=tokenizer)
        return "tokenising text" in reader.notes

    with ThreadPoolExecutor() as ranks:
        assert sorted(ranks.map(tokenises, [Reader(tmp_path) for _ in range(4)])) == [False, False, False, True]
    (tmp_path / "text").write_text(text_case.LONG.replace("Start", "Begin"))
    assert [tokenises(), tokenises()] == [True, False]
    [tokens] = tmp_path.glob(".cache/dslaunch/*/tokens")
    tokens.unlink()
    assert tokenises()
    text_case.write_tokenizer(tokenizer, "smollm2")
    assert tokenises()
    assert "name another folder with --data_cache" in read.refuses("text", tokenizer=tokenizer, data_cache="text/below")


def test_only_completions_are_scored_and_truncation_is_reported(read, tmp_path):
    pairs = [("Q?", "A"), ("a prompt that fills it", "x"), ("", "bc"), ("Q?", "too long"), ("", "")]
    data = write_records(tmp_path / "data.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])
    assert read.samples(data, seq_len=5) == [
        {"tokens": [*b"Q?A", 0, 0], "labels": [-1, *b"A", END, -1, -1]},
        {"tokens": [*b"bc", 0, 0, 0], "labels": [*b"c", END, -1, -1, -1]},
        {"tokens": [*b"Q?too"], "labels": [-1, *b"too "]},
    ]
    assert "2 of 5 examples truncated to --seq_len 5, which drops 23 tokens" in read.notes
    assert "2 examples left out" in read.notes
    assert len(read.samples(data)[0]["tokens"]) == 24
    assert "truncated" not in read.notes


def test_a_completion_continues_its_prompt_and_is_framed_once(read, tmp_path):
    tokenizer = text_case.write_tokenizer(tmp_path / "tokenizer", "llama2-metaspace")
    (tmp_path / "whole").write_text("The ranks agree")
    pairs = [("The ranks", " agree"), ("The ranks", " agree</s>")]
    data = write_records(tmp_path / "data.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])
    assert read.tokens(data, tokenizer=tokenizer) == 2 * read.tokens("whole", tokenizer=tokenizer)
    (tmp_path / "whole").write_text("<s></s>")
    assert read.tokens("whole", tokenizer=tokenizer) == [1, 2]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["pos", "neg", "pos"], [1, 0, 1]),
        ([3, 0, 1], [3, 0, 1]),
        (["10", 2.0, 2], [10, 2, 2]),
        ([True, False, 1], [1, 0, 1]),
    ],
)
def test_labelled_text_is_framed_padded_and_truncated(read, tmp_path, labels, classes):
    records = [{"text": text, "label": label} for text, label in zip(["ab", "", "abcdef"], labels, strict=True)]
    samples = read.samples(write_records(tmp_path / "data.jsonl", records), model="bert-tiny", seq_len=5)
    assert [sample["tokens"] for sample in samples] == [[CLS, *b"ab", SEP, 0], [CLS, SEP, 0, 0, 0], [CLS, *b"abc", SEP]]
    assert [sample["length"] + sample["labels"] for sample in samples] == list(
        map(list, zip([4, 2, 5], classes, strict=True))
    )
    assert "1 of 3 examples truncated to --seq_len 5, which drops 3 tokens" in read.notes


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"label": -1}, ':2: "label" must be a name or a whole number from 0 to 65535, but it is -1'),
        ({"label": 0.5}, ':2: "label" must be'),
        ({"label": [1, 2]}, ':2: "label" must be'),
        ({}, ":2 has text alone, but every record must have text and a label"),
        ({"label": "Yes."}, ':2 has the label "Yes.", and '),
        ({"label": "yes"}, " has only one label"),
    ],
)
def test_bad_labels_are_refused(read, tmp_path, second, message):
    data = write_records(tmp_path / "data.jsonl", [{"text": "a", "label": "yes"}, {"text": "b"} | second])
    assert f"data.jsonl{message}" in read.refuses(data, model="bert-tiny")
    assert "masked_positions" in read.samples(data, model="bert-tiny", task="mlm")[0]


def test_a_classifier_keeps_its_classes(read, tmp_path):
    config = {"model_type": "bert", "architectures": ["BertForSequenceClassification"], "id2label": {0: "z", 1: "a"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    data = write_records(tmp_path / "data.jsonl", [{"text": "x", "label": label} for label in ("a", "z", 1)])
    assert [sample["labels"] for sample in read.samples(data, model=tmp_path)] == [[1], [0], [1]]
    write_records(data, [{"text": "x", "label": "a"}] * 30_000 + [{"text": "x", "label": "b"}])
    assert 'data.jsonl:30001 has the label "b", but the model\'s classes are z, a' in read.refuses(data, model=tmp_path)


def unmasked(sample):
    tokens = sample["tokens"][: sample["length"][0]]
    for position, label in zip(sample["masked_positions"], sample["labels"], strict=True):
        if label >= 0:
            tokens[position] = label
    return bytes(tokens)


def test_masking_follows_berts_recipe_and_changes_with_the_draw(read, tmp_path):
    texts = [f"document {number}: " + "abcdefg " * (number % 30) for number in range(600)]
    data = write_records(tmp_path / "data.jsonl", [{"text": text} for text in texts])
    samples = read.samples(data, model="bert-tiny", seq_len=100)
    pieces = [text.encode()[at : at + 98] for text in texts for at in range(0, len(text), 98)]
    assert [unmasked(sample) for sample in samples] == [b"\2" + piece + b"\3" for piece in pieces]

    fates = Counter()
    for sample in samples:
        chosen = {
            at: label for at, label in zip(sample["masked_positions"], sample["labels"], strict=True) if label >= 0
        }
        assert len(chosen) == max(1, int(0.15 * sample["length"][0]))
        assert all(0 < at < sample["length"][0] - 1 for at in chosen)
        fates.update(
            {MASK: "hidden", label: "kept"}.get(sample["tokens"][at], "random") for at, label in chosen.items()
        )
    shares = {fate: count / fates.total() for fate, count in fates.items()}
    assert shares == pytest.approx({"hidden": 0.8, "kept": 0.1, "random": 0.1}, abs=0.015)
    assert read.samples(data, count=5, model="bert-tiny", seq_len=100, seed=1) != samples[:5]


def test_half_of_the_second_sentences_follow_and_none_is_held_out(read, tmp_path):
    texts = [chr(letter) * 20 for letter in range(48, 128)] * 5 + ["#" * 20] * 100
    data = write_records(tmp_path / "data.jsonl", [{"text": text} for text in texts])
    samples = read.samples(data, model="bert-tiny", seq_len=30, task="mlm_nsp", split="4,1")
    follows = Counter()
    for sample in samples:
        first, second, _ = unmasked(sample)[1:].split(b"\3")
        assert sample["segments"] == [0] * (len(first) + 2) + [1] * (len(second) + 1) + [0] * 7
        assert b"#" not in first + second
        follows[sample["sentence_labels"][0], first[0] == second[0]] += 1
    assert follows[0, False] == 0 and follows[1, True] < 10 and 160 < follows[0, True] < 240


def test_an_epoch_has_each_sample_once_and_a_split_deals_examples_out(read, tmp_path):
    data = write_records(tmp_path / "data.jsonl", [{"text": "x", "label": number} for number in range(200)])

    def numbers(**flags):
        return [sample["labels"][0] for sample in read.samples(data, model="bert-tiny", no_shuffle=None, **flags)]

    assert sorted(numbers()) == list(range(200)) != numbers() != numbers(seed=1)
    training = set(numbers(split="949,50,1"))
    assert len(training) == 189 and training == set(numbers(split="949,50,1", seed=1)) != set(range(189))


def test_examples_that_are_left_out_move_no_other_into_another_part(read, tmp_path):
    records = [{"prompt": f"{i:03}" + "x" * (20 if i % 10 == 3 else 0), "completion": "y"} for i in range(100)]
    data = write_records(tmp_path / "data.jsonl", records)
    short, long = (
        [int(bytes(sample["tokens"][:3])) for sample in read.samples(data, split="1,1", seq_len=length)]
        for length in (8, 32)
    )
    assert len(long) == 50 and short == [i for i in long if i % 10 != 3] != long
    assert any(
        read.samples(write_records(data, records[i:] + records[:i]), split="98,1,1", seq_len=8)
        and "not scored" in read.notes
        for i in range(10)
    )


@pytest.mark.parametrize("split", ["1", "0,1", "9,-1", "9,x", "1,1,1,1", "nan,1"])
def test_a_bad_split_is_refused(read, split):
    assert "must be the shares of training, validation and perhaps test" in read.refuses("random", split=split)
