import csv
import io
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import vlwm
from vlwm import VlwmError
from vlwm.cli import main
from vlwm.config import presets
from vlwm.config.study import CHOSEN, PARTS
from vlwm.errors import TrainingFailed
from vlwm.report.export import as_csv, as_latex, as_markdown
from vlwm.report.items import Cell, Sheet
from vlwm.report.statistics import Estimate, mcnemar, paired
from vlwm.report.study import claims
from vlwm.report.study.findings import Findings
from vlwm.runs.records import Outcome
from vlwm.runs.run import Run
from vlwm.runtime.files import read_json, read_rows
from vlwm.study import run
from vlwm.study.design import list_runs
from vlwm.study.scales import get_scale

FLAGS = ["reproduce", "--preset", "smoke", "--tasks", "tworoom", "--workers", "2", "--out"]
OWN_PARTS = [part for part in PARTS if part != "backbone"]  # that one downloads a network
TRIAL = Outcome(
    task="tworoom", method="vlwm", seed=0, model="a", planner="p", trial_set="test", offset=25, budget=50, episode=0,
    source=None, start=0, success=True, solved_at_start=False, steps=1, held_at_end=True, final_distance=0,
    object_success=None,
)  # fmt: skip


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert main([*FLAGS, str(folder), "--parts", *OWN_PARTS]) == 0
    return folder


def exported(study, name):
    with (study / "export" / f"{name}.csv").open(encoding="utf-8") as file:
        return {(row["row"], row["column"]): row for row in csv.DictReader(file)}


def test_the_tables_are_derived_from_the_rows_beside_the_papers(study):
    table = exported(study, "table-1-tworoom")
    assert len(table) == 14 * 4
    rows = [
        o
        for o in Run(study / "tworoom/vlwm-0").outcomes()
        if o.trial_set[0] == "t" and (o.offset, o.budget) == (50, 50)
    ]
    scores = {name: 100 * np.mean([o.success for o in rows if o.planner == name]) for name in {o.planner for o in rows}}
    assert float(table["P3, K = 3", "offset 50"]["value"]) == scores["p3-k3"]
    assert float(table["Replay of the recorded actions", "offset 50"]["value"]) == 100
    best = table["Best of those five, chosen on the test", "offset 50"]
    assert float(best["value"]) == max(scores[name] for name in ("p1-k3", "p1-k5", "p2-k5", "p3-k3", "p3-k5"))
    assert (best["paper"], table["LeWM", "offset 100"]["paper"]) == ("80", "36")
    assert len(exported(study, "planning-horizons-tworoom-at-offset-100")) == 7 * 3
    for name in ("figure-2-tworoom", "figure-3-tworoom-stretch-1", "drift-tworoom", "cost-map-lewm"):
        assert (study / f"export/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (study / f"export/{name}.png").read_bytes().startswith(b"\x89PNG")
    page = (study / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == page.count('<img src="data:') > 10


def test_the_claims_applied_to_the_papers_tables_give_its_own_figures(study):
    paper = {row: cell["paper"] for (row, column), cell in exported(study, "claims").items() if column == "Difference"}
    assert float(paper["VLWM beats LeWM by 13 points (best of five planners)"]) == pytest.approx(12.8, abs=0.05)
    assert float(paper["The curriculum helps (best of five planners)"]) == pytest.approx(1.3, abs=0.05)


def test_k_star_follows_validation_and_not_the_test(study, tmp_path):
    folder = shutil.copytree(study, tmp_path / "study") / "tworoom/vlwm-0"
    winners = {"validation": "p1-k3", "test": "p1-k5"}
    Run(folder).write_outcomes(
        [replace(o, success=o.planner == winners[o.trial_set.split("-")[0]]) for o in Run(folder).outcomes()]
    )
    findings = Findings(tmp_path / "study")
    assert {o.planner for o in findings.trials("tworoom", "vlwm", CHOSEN, 75)} == {"p1-k3"}
    verdicts = {text: cells[0].text for text, cells in claims.claims_sheet(findings).rows.items()}
    assert verdicts["VLWM beats LeWM by 13 points (best of five planners)"] == "supported"
    assert verdicts["VLWM beats LeWM (P1, k* chosen on validation)"] == "not supported"
    assert verdicts["Variable chunks beat fixed ones (P2 and P3 against P1)"] == "not supported"
    assert verdicts["No planner is best everywhere (the steadiest one's worst deficit)"] == "not supported"


def test_a_variant_whose_name_starts_with_anothers_is_not_pooled_with_it(study, tmp_path):
    folder = shutil.copytree(study, tmp_path / "study") / "tworoom"
    shutil.copytree(folder / "lewm-0", folder / "lewm-untuned-0")
    assert len(Findings(folder.parent).trials("tworoom", "lewm", "p1-k1", 25)) == 4


def test_a_killed_study_ends_as_an_unbroken_one(study, tmp_path):
    flags = [*FLAGS, str(tmp_path), "--parts", "table3", "drift"]
    process = subprocess.Popen([sys.executable, "-m", "vlwm", *flags], stderr=subprocess.DEVNULL)
    while not any(tmp_path.glob("tworoom/*/config.json")):
        assert process.poll() is None
        time.sleep(0.01)
    with pytest.raises(VlwmError, match="Another process"):
        vlwm.reproduce(tmp_path, "smoke", parts=["drift"], tasks=["tworoom"])
    os.kill(process.pid, signal.SIGKILL)  # the parent alone: its workers must notice
    process.wait()
    assert main(flags) == 0
    for name in ("model/weights.safetensors", "probes.jsonl", "drift.jsonl", "metrics.jsonl"):
        for method in ("vlwm-0", "lewm-0"):
            assert (tmp_path / "tworoom" / method / name).read_bytes() == (
                study / "tworoom" / method / name
            ).read_bytes()
    assert not any(tmp_path.glob("tworoom/*/outcomes.jsonl"))


def test_a_dry_run_says_what_is_left_and_changed_settings_are_refused(study, tmp_path, capsys):
    assert main([*FLAGS, str(study), "--parts", "drift", "--seeds", "3", "--dry-run"]) == 0
    assert "Left to do: 4 trainings and 4 measurements." in capsys.readouterr().err
    assert not (study / "tworoom/vlwm-1").exists()
    assert vlwm.reproduce(tmp_path / "new", "smoke", parts=OWN_PARTS, dry_run=True, image_size=24) is None
    assert "Left to do" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
    with pytest.raises(VlwmError, match="steps was None, is now 7"):
        vlwm.reproduce(study, "smoke", steps=7)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(VlwmError, match="is no study"):
        vlwm.reproduce(tmp_path, "smoke")


def test_a_collapsed_ablation_is_a_result(study, tmp_path, monkeypatch):
    def collapse(*_, **__):
        raise TrainingFailed("The encoder has collapsed. Try again.")

    folder = shutil.copytree(study, tmp_path / "study") / "tworoom/eq3-0"
    for name in ("outcomes.jsonl", "steps.jsonl"):
        (folder / name).unlink()
    monkeypatch.setattr(run, "fit", collapse)
    ablation = next(r for r in list_runs(get_scale("smoke"), ["tworoom"], PARTS) if r.variant == "eq3")
    run._carry_out(ablation, [], folder, "smoke", vlwm.config.Hardware())
    assert [row["failure"] for row in read_rows(folder / "steps.jsonl")] == ["The encoder has collapsed"]
    assert main(["report", str(tmp_path / "study")]) == 0
    assert "The encoder has collapsed" in (tmp_path / "study/export/objectives-tworoom-at-offset-100.md").read_text()


@pytest.mark.parametrize("preset", ["cpu", "gpu", "paper"])
def test_both_methods_get_the_same_data_encoder_and_frames_and_eq_4_as_written(preset):
    runs = {r.name: r for r in list_runs(get_scale(preset), ["tworoom", "pusht", "cube"], PARTS)}
    assert {f"tworoom/{method}-2" for method in ("vlwm", "lewm")} <= runs.keys()
    for name, own in runs.items():
        assert (own.config.model.history, own.config.model.residual) == (3, False)
        assert all(step.options["trials"] >= 100 for step in own.steps if step.kind == "evaluate")
        if own.variant == "lewm":
            other = runs[name.replace("lewm", "vlwm")]
            assert own.data == other.data
            tuned = {name: other.config.flat()[name] for name in ("method", "sigreg_weight", "sigreg_start")}
            assert own.config.updated(**tuned) == other.config
    if preset == "paper":
        assert runs["cube/vlwm-0"].config.updated(seed=3072, guide_ratio=0.0) == presets.paper()


def test_a_studys_run_is_an_ordinary_run(study):
    assert read_json(study / "tworoom/no-curriculum-0/config.json")["settings"]["curriculum"] is False
    page = vlwm.write_report(study / "tworoom/vlwm-0", study / "tworoom/lewm-0").read_text(encoding="utf-8")
    assert all(heading in page for heading in ("Gain over lewm p1-k1", "The cost over the room", "truth, vlwm, lewm"))


@pytest.mark.parametrize(
    ("interval", "paper", "of_size", "expected"),
    [
        ((1, 4), 6, False, "supported"),
        ((1, 4), 6, True, "not supported"),
        ((1, 8), 6, True, "supported"),
        ((-1, 8), 6, False, "undecided"),
        ((-1, 4), 6, False, "not supported"),
        ((-1, 4), None, False, "undecided"),
        ((-4, -1), None, False, "not supported"),
    ],
)
def test_verdicts(interval, paper, of_size, expected):
    assert claims.verdict(Estimate(np.mean(interval), *interval), paper, of_size) == expected


@given(st.integers(0, 400), st.integers(1, 400))
def test_mcnemar_matches_scipy(wins, losses):
    assert mcnemar(wins, losses) == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_paired_intervals_cover_the_truth_when_trials_share_demonstrations_and_seeds_differ():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        difficulty, edge = (
            rng.uniform(0.3, 0.6, 20),
            rng.uniform(-0.1, 0.3, 20),
        )  # by demonstration; the true gain is 0.1
        sides = [
            [
                replace(
                    TRIAL,
                    seed=seed,
                    episode=i,
                    source=i % 20,
                    success=rng.random() < difficulty[i % 20] + gain * edge[i % 20] + luck,
                )
                for seed, luck in enumerate(rng.normal(0, 0.02, 3))
                for i in range(100)
            ]
            for gain in (1, 0)
        ]
        difference = paired(*sides)
        covered += difference.low <= 0.1 <= difference.high
        assert difference.high - difference.low < 0.45
    assert covered >= 54


def test_pairing_finds_a_gain_that_separate_intervals_would_not():
    second = [replace(TRIAL, episode=i, success=i < 100) for i in range(200)]
    difference = paired([replace(o, success=o.episode < 110) for o in second], second)
    assert (difference.value, difference.p) == pytest.approx((0.05, 2 / 2**10))
    assert 0 < difference.low < 0.05 < difference.high < 0.1


def test_exports_keep_a_users_text_as_text():
    sheet = Sheet("", ["50% & $x_1$"], {"=cmd|<b>\\input{a}": [Cell("@sum")]})
    assert list(csv.reader(io.StringIO(as_csv(sheet))))[1] == ["'=cmd|<b>\\input{a}", "50% & $x_1$", "'@sum"]
    assert r"| =cmd\|\<b\>\\input{a} | @sum |" in as_markdown(sheet)
    assert r"50\% \& \$x\_1\$" in as_latex(sheet)
    assert r"\textbackslash{}input\{a\}" in as_latex(sheet)
