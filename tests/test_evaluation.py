import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import vlwm
from vlwm import VlwmError
from vlwm.data.split import episode_keys
from vlwm.evaluation import run
from vlwm.evaluation.fidelity import check_redraw, check_replay
from vlwm.report.statistics import rate, wilson
from vlwm.report.tables import grouped, make_tables
from vlwm.runs.run import Run
from vlwm.tasks import get_task

OPTIONS = {"planners": ["p1", "p3"], "offsets": [25, 50], "trials": 30}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("evaluation")


@pytest.fixture(scope="module")
def outcomes(run_folder, folder):
    return vlwm.evaluate(run_folder, out=folder, **OPTIONS)


def test_all_methods_get_the_same_held_out_trials(outcomes, model, tworoom):
    by_planner = grouped(outcomes, lambda o: o.planner)
    assert list(by_planner) == ["p1-k5", "p3-k5", "random", "nothing", "replay"]
    trials = {frozenset((o.offset, o.episode, o.start) for o in rows) for rows in by_planner.values()}
    assert [len(distinct) for distinct in trials] == [60]
    keys = episode_keys(tworoom)[[o.episode for o in outcomes]]
    assert not np.isin(keys, [*model.provenance.train_keys, *model.provenance.validation_keys]).any()


def test_controls_bracket_the_task(outcomes):
    by_planner = grouped(outcomes, lambda o: o.planner)
    assert all(o.success and o.held_at_end and o.final_distance == 0 for o in by_planner["replay"])
    assert all(o.success == o.solved_at_start for o in by_planner["nothing"])
    assert 0 < sum(o.success for o in by_planner["nothing"]) < 30


def test_finished_cells_are_not_rerun(outcomes, run_folder, folder, monkeypatch):
    monkeypatch.delattr(run, "run_policy")
    assert vlwm.evaluate(run_folder, out=folder, **OPTIONS) == outcomes == Run(folder).outcomes()


def test_a_model_folder_alone_is_evaluated_on_fresh_episodes(run_folder, tmp_path):
    alone = shutil.copytree(run_folder / "model", tmp_path / "alone")
    rows = vlwm.evaluate(alone, offsets=[20, 30], budget="2x", trials=8, unsolved=True, out=tmp_path)
    assert {(o.offset, o.budget) for o in rows} == {(20, 40), (30, 60)}
    assert not any(o.solved_at_start for o in rows)
    assert [table.title for table in make_tables(rows)] == [
        "tworoom: test trials not solved at the start, data policy scripted, budget 2 × offset"
    ]


def test_training_episodes_are_recognised_in_another_file(run_folder, outcomes, tmp_path):
    other = vlwm.collect("tworoom", tmp_path / "b.h5", episodes=45, image_size=16, workers=1)
    rows = vlwm.evaluate(run_folder, other, planners=["nothing"], offsets=[25], trials=300, out=tmp_path)
    assert {o.episode for o in rows} == {o.episode for o in outcomes} | set(range(40, 45))


def test_bad_requests_name_their_cause(run_folder, tmp_path):
    pusht = vlwm.collect("pusht", tmp_path / "p.h5", episodes=2, frames="none")
    for arguments, cause in [
        ({"offsets": [101]}, "long enough for offset 101"),
        ({"offsets": [0]}, "offsets is 0"),
        ({"offsets": []}, "offsets is empty"),
        ({"offsets": None}, "offsets is None"),
        ({"offsets": [2.5]}, "a whole number"),
        ({"trials": "9"}, "a whole number"),
        ({"trails": 9}, "Did you mean trials"),
        ({"planners": 1}, "list of names"),
        ({"planners": [["p1"]]}, "list of names"),
        ({"task": ["tworoom"]}, "Give task as a name"),
        ({"data": 5}, "Give a dataset as a path"),
        ({"out": 5}, "path of a folder"),
        ({"transform": 5}, "named function"),
        ({"look": "tame"}, "plain, wild"),
        ({"policy": "markov"}, "give --policy scripted"),
        ({"policy": "scripted", "data": pusht}, "takes no --data"),
        ({"budget": "soon"}, "budget is 'soon'"),
        ({"data": pusht}, "learned tworoom, but .* is pusht data"),
    ]:
        with pytest.raises(VlwmError, match=cause):
            vlwm.evaluate(run_folder, **{"out": tmp_path} | arguments)


@pytest.mark.parametrize("name", ["tworoom", "tworoom_v011_64px", "pusht", "cube", "cube_224"])
def test_redraw_check_passes_reference_files_and_catches_misaligned_states(reference_files, name):
    if "cube" in name:
        pytest.importorskip("ogbench")
    data = vlwm.open_dataset(reference_files / f"{name}.h5")
    check_redraw(data, np.arange(len(data)))
    check_replay(data, get_task(data.task), np.arange(len(data)))
    data.simulated.states[:] = np.roll(data.simulated.states, 30, 0)
    with pytest.raises(VlwmError, match="do not give its frames"):
        check_redraw(data, np.arange(len(data)))


def test_evaluation_stops_on_frames_of_another_scene(run_folder, tworoom_file, tmp_path):
    path = shutil.copy(tworoom_file, tmp_path)
    with h5py.File(path, "r+") as file:
        file["pixels"][...] = file["pixels"][...][..., ::-1]
    with pytest.raises(VlwmError, match="do not give its frames"):
        vlwm.evaluate(run_folder, path, out=tmp_path)


def rewritten(source, folder, column, change):
    path = shutil.copy(source, folder)
    with h5py.File(path, "r+") as file:
        file[column][...] = change(file[column][...])
    return path


@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("pixels", lambda frames: (frames * 0.97).round(), "3% darker"),
        ("pixels", lambda frames: (frames * [1, 1, 0.98]).round(), "2% darker"),
        ("action", lambda actions: actions * 5, "other units"),
        ("action", lambda actions: actions * 0.8, "other units"),
        ("action", lambda actions: np.nan_to_num(np.roll(actions, 1, 0)), "a step out of line"),
    ],
)
def test_data_that_the_simulator_did_not_make_is_refused(run_folder, tworoom_file, tmp_path, column, change, cause):
    with pytest.raises(VlwmError, match=cause):
        vlwm.evaluate(run_folder, rewritten(tworoom_file, tmp_path, column, change), out=tmp_path / "out")


def test_a_model_of_other_units_is_refused(run_folder, tmp_path):
    model = vlwm.load(run_folder)
    model.action_high *= 100
    unmet = vlwm.collect("tworoom", tmp_path / "a.h5", episodes=8, seed=5, frames="none")
    with pytest.raises(VlwmError, match="same units"):
        vlwm.evaluate(model, unmet, out=tmp_path / "out")


@pytest.mark.parametrize("look", ["plain", "wild"])
@pytest.mark.parametrize(("task", "size"), [("tworoom", 56), ("tworoom", 40), ("tworoom", 33), ("pusht", 100)])
def test_our_own_frames_pass_at_any_size(task, size, look, tmp_path):
    path = vlwm.collect(task, tmp_path / "a.h5", episodes=3, image_size=size, look=look, frames="block")
    check_redraw(vlwm.open_dataset(path), np.arange(3))


def test_data_that_the_model_never_met_has_separate_splits(run_folder, tmp_path):
    def episodes(count, split):
        path = vlwm.collect("tworoom", tmp_path / f"{count}.h5", episodes=count, seed=5, frames="none", pace=1.5)
        options = {"planners": "nothing", "controls": False, "offsets": 1, "budget": 1, "trials": 400}
        rows = vlwm.evaluate(run_folder, path, split=split, out=tmp_path / "out", **options)
        assert "data policy scripted at pace 1.5" in make_tables(rows)[0].title
        return {o.episode for o in rows}

    validation, test = episodes(16, "validation"), episodes(16, "test")
    assert sorted([*validation, *test]) == list(range(16))
    assert {episode for episode in episodes(20, "validation") if episode < 16} == validation


def test_the_wild_look_keeps_the_trials_and_hides_the_goals_distractors(outcomes, run_folder, folder, tmp_path):
    seen = []

    def watch(frames):
        seen.append(frames.astype(int))
        return frames

    options = {"offsets": [25], "trials": 30, "planners": ["p1"], "out": shutil.copytree(folder, tmp_path / "out")}
    wild = vlwm.evaluate(run_folder, look="wild", transform=watch, budget=26, **options)
    assert {o.trial for o in wild} == {o.trial for o in outcomes if o.offset == 25}
    assert wild[0].planner == "p1-k5+watch"
    assert sorted("wild look" in table.title for table in make_tables(Run(options["out"]).outcomes())) == [False, True]
    goals, *frames = seen
    change = np.abs(frames[-1] - goals).max(-1)  # at step 25, when the recording took the goal's picture
    assert ((np.median(change, (1, 2)) > 2) & (np.median(change, (1, 2)) < 20)).all()
    assert np.median((change > 60).sum((1, 2))) > 600  # the dot alone would change 400 pixels


def test_a_model_of_wild_data_is_evaluated_in_that_look(tmp_path):
    data = vlwm.collect("tworoom", tmp_path / "a.h5", episodes=12, image_size=32, look="wild", frames="block")
    vlwm.train(data, tmp_path / "run", "smoke", encoder="conv", steps=2)
    alone = shutil.copytree(tmp_path / "run/model", tmp_path / "alone")
    for model, look, wild in [(tmp_path / "run", "auto", True), (alone, "auto", True), (alone, "plain", False)]:
        rows = vlwm.evaluate(model, look=look, offsets=10, budget=10, trials=3, out=tmp_path / "out")
        assert ("-wild-" in rows[0].trial_set) == wild


@given(st.integers(0, 300), st.integers(1, 300))
def test_wilson_matches_scipy(hits, misses):
    expected = binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert wilson(hits, hits + misses) == pytest.approx((expected.low, expected.high))


def test_trials_from_few_demonstrations_get_a_wider_interval(outcomes):
    independent = [replace(outcomes[0], episode=i, success=i % 10 < 5) for i in range(200)]
    clustered = rate([replace(o, source=o.episode % 10) for o in independent])
    assert (rate(independent).low, rate(independent).high) == wilson(100, 200)
    assert clustered.low < 0.3 < 0.7 < clustered.high


def test_report_is_self_contained_and_keeps_text_as_text(outcomes, folder, run_folder, tmp_path):
    Run(tmp_path).write_outcomes([replace(o, method="<script>$x^$") for o in outcomes])
    assert "<script>" not in vlwm.write_report(tmp_path).read_text()
    page = vlwm.write_report(folder, run_folder, out=tmp_path / "both.html").read_text()
    assert page.count("<img") == page.count('<img src="data:')
    assert "data:image/webp" in page
    assert "Learning curves" in page
    assert "30/30" in page
