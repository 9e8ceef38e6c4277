"""Logs as other projects write them. The config is as Dassl prints KgCoOp's, and owes nothing to our recipes."""

import csv
import io

import pytest
from support import measured, python

from vlprompt.cli import main
from vlprompt.report.report import Report

LOG = """\
***************
** Arguments **
***************
backbone:
config_file: configs/trainers/KgCoOp/vit_b16_ep100_ctxv1.yaml
eval_only: {evaluates}
load_epoch: {epoch}
model_dir: {model}
opts: ['DATASET.NUM_SHOTS', '16']
output_dir: {folder}
seed: {seed}
************
** Config **
************
DATALOADER:
  NUM_WORKERS: 8
  TRAIN_X:
    BATCH_SIZE: 128
    N_INS: 16
    SAMPLER: RandomSampler
DATASET:
  NAME: {dataset}
  NUM_SHOTS: {shots}
  ROOT: /home/someone/data
  SOURCE_DOMAINS: ()
  SUBSAMPLE_CLASSES: {half}{more}
INPUT:
  INTERPOLATION: bicubic
  PIXEL_MEAN: [0.48145466, 0.4578275, 0.40821073]
  PIXEL_STD: [0.26862954, 0.26130258, 0.27577711]
  RRCROP_SCALE: (0.08, 1.0)
  SIZE: (224, 224)
  TRANSFORMS: ('random_resized_crop', 'random_flip', 'normalize')
MODEL:
  BACKBONE:
    NAME: ViT-B/16
    PRETRAINED: True
  INIT_WEIGHTS:
OPTIM:
  LR: 0.002
  LR_SCHEDULER: cosine
  MAX_EPOCH: 100
  NAME: sgd
  STEPSIZE: (-1,)
  WARMUP_CONS_LR: 1e-05
  WARMUP_EPOCH: 1
  WARMUP_TYPE: constant
  WEIGHT_DECAY: 0.0005
OUTPUT_DIR: {folder}
SEED: {seed}
TRAINER:
  COOP:
    CLASS_TOKEN_POSITION: end
    CSC: False
    CTX_INIT: True
    N_CTX: 4
    PREC: amp
    W: 8.0
  MIXMATCH:
    TEMP: 2.0
  NAME: {trainer}
Collecting env info ...
** System info **
PyTorch version: 1.12.1
Loading trainer: {trainer}
{body}"""
USUAL = {"trainer": "KgCoOp", "dataset": "EuroSAT", "shots": 16, "half": "all", "seed": 1, "more": "", "model": ""}
TRAINED = "epoch [100/100] batch [1/1] time 0.1 (0.1) loss 0.5 (0.5) lr 1e-07 eta 0:00:00\nFinished training\n"


def scored(share, total, split="test"):
    figures = f"* total: {total:,}\n* correct: {round(share * total):,}\n* accuracy: {100 * share:.2f}%\n"
    return f"Evaluate on the *{split}* set\n=> result\n{figures}* error: {100 - 100 * share:.2f}%\n"


def write(path, body, **fields):
    fields = USUAL | {"folder": "output/as it was"} | fields
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        LOG.format(body=body, evaluates=bool(fields["model"]), epoch=100 if fields["model"] else None, **fields)
    )


def means(tree):
    return [round(mean, 2) for mean in measured(tree).values()]


def test_the_official_recipe_is_known_and_renamed_halves_find_each_other(tmp_path):
    write(tmp_path / "sat/log.txt", TRAINED + scored(0.9, 4200), half="base")
    write(tmp_path / "sat/eval/log.txt", scored(0.6, 3900), half="new", model="output/eurosat/KgCoOp/mine/seed1")
    assert means(tmp_path) == [90, 60, 72]
    row = Report([tmp_path]).tables[0].rows[0]
    assert row.method == "KgCoOp" and row.differences["Base"] == pytest.approx(90 - 85.64)


def test_runs_that_differ_in_a_forks_own_key_are_rows_named_by_it(tmp_path):
    for name, wrong, share in (("noisy", 8, 0.5), ("clean", 0, 0.9)):
        write(tmp_path / name / "seed1/log.txt", TRAINED + scored(share, 8100), more=f"\n  WRONG_LABELS: {wrong}")
    rows = Report([tmp_path], with_published=False).tables[0].rows
    assert {row.altered: row.cells["16 shots"].mean for row in rows} == {
        "DATASET.WRONG_LABELS 8": 50,
        "DATASET.WRONG_LABELS 0": 90,
    }


def test_the_last_of_a_repeated_command_counts(tmp_path):
    for name, share in (("log.txt", 0.1), ("log.txt-2025-01-02-03-04-05", 0.5)):
        write(tmp_path / name, scored(share, 8100), trainer="ZeroshotCLIP", shots=-1)
    assert means(tmp_path) == [50] and "and not log.txt (10.00)" in Report([tmp_path]).notes[0]


def test_base_classes_scored_as_val_and_new_ones_as_test(tmp_path):
    body = scored(0.9, 4200, "val") + TRAINED + scored(0.6, 3900)
    write(tmp_path / "base2new/train_base/eurosat/shots_0/PromptKD/x/seed_1/log.txt", body, trainer="PromptKD", shots=0)
    assert means(tmp_path) == [90, 60, 72]


@pytest.mark.parametrize(("epoch", "split", "found"), [(100, "test", [90]), (99, "test", []), (100, "val", [])])
def test_a_log_that_does_not_say_that_it_finished(tmp_path, epoch, split, found):
    write(tmp_path / "log.txt", f"epoch [{epoch}/100] batch [1/1] loss 0.5\n训练完成\n" + scored(0.9, 8100, split))
    assert means(tmp_path) == found


def test_strays_are_named_in_every_format_and_end_nothing(tmp_path, capsys):
    write(tmp_path / "good/log.txt", TRAINED + scored(0.9, 8100))
    write(tmp_path / "nameless/log.txt", TRAINED + scored(0.5, 2), dataset="")
    (tmp_path / "log.txt").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    (tmp_path / "nameless/result.json").write_text('{"format": 1, "acc": 3}')
    (tmp_path / "good/latest").symlink_to("nowhere")
    assert main(["report", str(tmp_path), "--format", "csv", "--no-published"]) == 0
    table, notes = capsys.readouterr()
    assert [float(row["mean"]) for row in csv.DictReader(io.StringIO(table))] == [90]
    for what in ("Git LFS pointer", "not written by vlprompt", "does not name its dataset", "link to nothing"):
        assert what in notes


def test_a_report_prints_in_any_console(tmp_path, monkeypatch):
    write(tmp_path / "log.txt", TRAINED + scored(0.9, 8100), dataset="猫")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "猫" in python("-m", "vlprompt", "report", tmp_path, encoding="utf-8").stdout
