import pytest

from expmonitor.cli.arguments import parse


@pytest.mark.parametrize(
    ("words", "meant"),
    [("lsit .", "list"), ("--offline lsit . --json", "list"), ("exprot . -o a.pdf", "export"), ("Sync .", "sync")],
)
def test_a_mistyped_command_is_a_usage_error_with_a_suggestion(cli, tmp_path, monkeypatch, words, meant):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*words.split())
    assert outcome.status == 2 and f"Did you mean {meant}?" in outcome.err


@pytest.mark.parametrize("words", ["./lsit", "-- lsit", "lists", "host:lsit", "results"])
def test_a_path_or_an_existing_folder_is_still_a_location(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lists").mkdir()
    args = parse(words.split())
    assert (args.command, len(args.locations)) == ("", 1)
