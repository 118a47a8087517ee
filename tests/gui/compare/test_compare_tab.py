import pytest
from support.clicks import choose
from support.saved_settings import write_files


def pick(box, text):
    box.setCurrentIndex(box.findText(text))
    box.activated.emit(box.currentIndex())


def test_the_table_and_its_chart_go_by_the_same_value(opened, runs):
    for name, lr, best, last in (("a", 1, 1, 8), ("b", 1, 3, 6), ("c", 2, 4, 5)):
        table = f"step,val_loss,train_loss\n1,{best},{10 * best}\n2,{last},0\n"
        write_files(runs / name, {"metrics.csv": table, "config.json": {"lr": lr, "seed": best}})
    user = opened(runs)
    user.until(lambda: user.steps() == [2] * 3)
    panel = user.tab("Compare")

    def shows(order, means, words):
        user.until(lambda: [row[0] for row in panel.table.as_shown().rows] == order and words in panel.tally.text())
        user.until(lambda: panel.card.chart.lines[0].trace.y.tolist() == means)

    shows(["a", "b", "c"], [2, 4], "each run's lowest val_loss")
    pick(panel.extra, "train_loss at best val_loss")
    user.until(lambda: [row[5] for row in panel.table.as_shown().rows] == [10, 30, 40])
    pick(panel.rank_by, "by mean of last")
    shows(["a", "b", "c"], [4.5, 4.5], "each run's mean of the last 5 val_loss")
    panel.last_count.setValue(1)
    shows(["c", "b", "a"], [7, 5], "each run's mean of the last 1 val_loss")
    assert panel.model.rank_by == "last:1" and panel.last_count.isVisible()
    pick(panel.rank_by, "by last value")
    shows(["c", "b", "a"], [7, 5], "each run's last val_loss")
    panel.model.set_options(group_by=("auto",))
    shows(["lr=2", "lr=1"], [7, 5], "the mean of each run's last val_loss")
    assert [row[1:5] for row in panel.table.as_shown().rows] == [(1, 5, None, 40), (2, 7, 2**0.5, 20)]
    assert "| lr=1 | 2 | 7.0 ± 1.4 | **20 ± 14** |" in panel.table.as_shown().markdown()


@pytest.fixture
def two(runs, opened):
    for name, lr, header, rows in (("a", 1, "val_loss", (9, 1, 5)), ("b", 2, "val/loss", (9, 3, 2))):
        (runs / name).mkdir()
        (runs / name / "hparams.yaml").write_text(f"lr: {lr}\n")
        lines = "".join(f"{step},{value}\n" for step, value in enumerate(rows, 1))
        (runs / name / "metrics.csv").write_text(f"step,{header}\n{lines}")
    user = opened(runs)
    user.until(lambda: user.steps() == [3, 3])
    return user


@pytest.mark.parametrize(("by", "order", "drawn"), [("best", ["a", "b"], [1, 2]), ("last", ["b", "a"], [5, 2])])
def test_the_table_and_its_chart_go_by_the_same_value_of_one_metric(two, by, order, drawn):
    panel = two.tab("Compare")
    choose(panel.rank_by, by)
    two.until(lambda: panel.card.chart and panel.card.chart.lines[0].trace.y.tolist() == drawn)
    assert [row[0] for row in panel.table.as_shown().rows] == order


def test_the_dialog_parts_names_and_joins_them_again(two):
    panel = two.tab("Metrics")
    for press, charts in (("split", 2), ("merge", 1)):
        two.act("same_metric")
        dialog = two.dialog()
        dialog.rows.selectAll()
        getattr(dialog, press).click()
        dialog.ok.click()
        two.until(lambda charts=charts: len(panel.specs()) == charts)


def test_the_ticked_runs_choose_the_objective(two, runs):
    for name in "cde":
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text("step,accuracy\n1,0.5\n3,0.6\n")
    two.act("refresh")
    two.until(lambda: two.steps() == [3] * 5)
    two.model.tick_only([str(runs / "a"), str(runs / "b")])
    assert two.tab("Compare").objective.value in ("val_loss", "val/loss")


def test_a_goal_that_is_chosen_with_no_objective_saves_none(two):
    panel = two.tab("Compare")
    two.model.set_filter("nothing_is_called_so")
    two.until(lambda: panel.objective.value is None)
    choose(panel.goal, "max")
    assert two.model.objectives == ()


def write_sweep(folder, names="ab"):
    for number, name in enumerate(names):
        write_files(folder / name, {"metrics.csv": f"step,epoch,zeta,lr\n1,1,{number},1\n2,2,{number},1\n"})


def test_runs_without_a_known_result_are_not_ranked(opened, runs):
    write_sweep(runs)
    user = opened(runs)
    user.until(lambda: user.steps() == [2] * 2)
    panel = user.tab("Compare")
    user.until(lambda: "The runs are not ranked" in panel.tally.text())
    assert panel.objective.currentText() == "(none)"


def test_the_objective_and_x_are_saved_for_their_folder_only(opened, runs):
    first, second = runs / "first", runs / "second"
    write_sweep(first)
    write_sweep(second)

    def show(folder, count, choices):
        user = opened(folder)
        user.until(lambda: sum(each.run.location.startswith(str(folder)) for each in user.model.runs) == count)
        model = user.model
        user.until(lambda: model.idle and (model.objectives, model.goal, model.context.options.x) == choices)
        return user

    user = show(first, 2, ((), "", "step"))
    panel = user.tab("Compare")
    pick(panel.objective, "zeta")
    user.until(lambda: "lowest zeta" in panel.tally.text())
    pick(panel.goal, "higher is better")
    user.model.set_options(x="epoch")
    user.window.close()
    show(second, 2, ((), "", "step")).window.close()
    write_sweep(first, "abc")
    panel = show(first, 3, (("zeta",), "max", "epoch")).tab("Compare")
    assert panel.table.as_shown().rows[0][0].endswith("c")
