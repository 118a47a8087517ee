import pytest

from expmonitor.analysis import logs


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("10%\r20%\r100%\r\nnext", "100%\nnext"),
        ("long line\rab", "abng line"),
        ("long line\r\x1b[Kab", "ab"),
        ("\x1b[1;31mred\x1b[0m \x1b]0;title\x07", "red "),
        ("12\b\b34", "34"),
    ],
)
def test_text_is_shown_as_a_terminal_would(raw, shown):
    assert logs.as_shown(raw) == shown


def test_paging_back_gives_every_line_once_and_search_crosses_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_SEARCH_PIECE", 1000)
    (path := tmp_path / "log").write_text(text := "".join(f"Line {number}\n" for number in range(40_000)))
    pages = [logs.read_page(path)]
    while pages[0].start > logs.PAGE:
        pages.insert(0, logs.read_page(path, pages[0].start))
    assert "".join(page.text for page in pages) == text[pages[0].start :]
    for number in range(100, 400):
        at = text.index(f"Line {number}\n")
        assert logs.find(path, f"line {number}\n", 0, False) == logs.find(path, f"LINE {number}\n", 9000, True) == at
    assert logs.find(path, "absent", 0, False) is None
