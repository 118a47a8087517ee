from support.receivers import TOKEN, webhook

from expmonitor.gui.shell.alerts_dialog import AlertsDialog
from expmonitor.monitor.alert_delivery import AlertSettings, load_settings
from expmonitor.sync.cache.store import Cache


def test_the_dialog_refuses_a_bad_address_sends_a_test_and_applies_its_settings(runs, opened):
    (table := runs / "metrics.csv").write_text("step,val_acc\n1,0.5\n")
    user = opened(runs)
    user.until(lambda: user.steps() == [1])
    user.act("alerts")
    dialog = user.dialog(AlertsDialog)
    dialog.addresses.setPlainText(f"nosuch://{TOKEN}")
    dialog.accept()
    assert dialog.problem.text().startswith("Address 1: this is not a valid") and load_settings() == AlertSettings()
    with webhook() as hook:
        dialog.addresses.setPlainText(hook.address)
        dialog.filters.setPlainText("val_acc>0.9")
        dialog.kinds["quiet"].setChecked(False)
        dialog.test.click()
        user.until(lambda: dialog.outcome.text() == "Sent to address 1.")
        dialog.accept()
        assert load_settings() == AlertSettings((hook.address,), (), ("val_acc>0.9",), ("quiet",))
        user.until(lambda: "val_acc>0.9" in (Cache().root / "announced.json").read_text())
        table.write_text("step,val_acc\n1,0.5\n2,0.95\n")
        user.until(lambda: len(hook.received) == 2)
    assert [each["title"] for each in hook.received] == ["A test from expmonitor", "runs passes val_acc>0.9"]
