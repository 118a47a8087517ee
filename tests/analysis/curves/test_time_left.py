"""The time left includes periodic evaluations, but no pause for a requeue or a restart."""

import numpy as np
import pytest

from expmonitor.analysis.curves.progress import overrun, seconds_left
from expmonitor.model.data import Series
from expmonitor.model.run import Run
from expmonitor.model.states import Job
from expmonitor.remote.schedulers.slurm_replies import interpreted


def training(count, waits, evaluated=(), restarts=(), job=None, seconds=1.0):
    """Return a run of 1,000 steps that has done `count`, and waited `waits[step]` seconds after those steps."""
    step = np.arange(1.0, count + 1)
    time = 1.7e9 + np.cumsum(seconds + np.array([waits.get(each - 1, 0) for each in step]))
    series = {"loss": Series("loss", 1 / step, step, time=time, restarts=restarts)}
    if evaluated:
        series["val_loss"] = Series("val_loss", np.ones(len(evaluated)), np.array(evaluated, float))
    return Run("", "", "", series=series, last_step=1000, job=job)


@pytest.mark.parametrize("count", [101, 110, 140, 150])
@pytest.mark.parametrize("duration", [5, 50, 600])
def test_evaluations_count_wherever_the_run_is_between_two(count, duration):
    run = training(count, {50: duration, 100: duration})
    assert seconds_left(run) == pytest.approx((1000 - count) * (1 + duration / 50))


@pytest.mark.parametrize("waits", [{130: 3600}, {50: 3600}, {139: 3600}, {50: 200, 100: 7000}, {100: 900, 130: 900}])
def test_a_wait_in_the_queue_does_not_count(waits):
    assert seconds_left(training(140, waits)) == 860


def test_a_short_pause_does_not_count_at_a_restart_or_the_start_of_a_job():
    assert seconds_left(training(140, {130: 40}, restarts=(130,))) == 860
    assert seconds_left(training(140, {130: 40}, job=Job("7", started=1.7e9 + 150))) == 860


def test_evaluations_before_a_restart_or_a_requeue_still_count():
    waits = {50: 50, 100: 50, 130: 5000}
    assert seconds_left(training(140, waits)) == seconds_left(training(140, waits, restarts=(130,))) == 1720


def test_a_validation_metric_tells_an_evaluation_from_a_requeue():
    assert seconds_left(training(61, {50: 600}, evaluated=[50])) == pytest.approx(939 * 11)
    assert seconds_left(training(140, {50: 100, 100: 9000}, evaluated=[50, 100])) == 860 * 3
    assert seconds_left(training(140, {100: 9000}, evaluated=[50, 100])) == 860


def test_a_run_that_has_slowed_down_goes_by_its_present_pace():
    assert seconds_left(training(140, dict.fromkeys(range(100, 140), 99))) == 860 * 100


def test_a_stall_in_steps_that_are_slow_anyway_is_a_pause():
    assert seconds_left(training(10, {6: 3600}, seconds=600)) == 990 * 600


def test_evaluations_can_make_a_run_outlast_its_job():
    job = interpreted(Job("7", state="RUNNING", time_left=1000))
    assert overrun(training(140, {50: 50, 100: 50}, job=job)) == 720
    assert overrun(training(140, {100: 50}, job=job)) is None
