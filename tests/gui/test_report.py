from support.writers import write_training


def test_the_file_menu_saves_a_report_with_the_users_names_and_notes(opened, runs, sshd, tmp_path):
    write_training(runs / "a", rate=0.1), write_training(runs / "b", rate=0.2)
    user = opened(f"cluster:{runs}")
    user.until(lambda: user.steps() == [49, 49])
    user.model.annotate(user.model.runs[0].run.location, name="baseline", note="Keep <this> one")
    user.act("report")
    user.save_as(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ">baseline</th>" in page and "Keep &lt;this&gt; one" in page and "data:image/png" in page
