"""Runs that log the same things under different names."""


def write_curves(folder, **curves):
    """Each curve has its values at steps 1, 2 and so on, with None for no point. In a name, __ stands for /."""
    folder.mkdir(exist_ok=True)
    rows = [["step", *(name.replace("__", "/") for name in curves)]]
    rows += [[step, *values] for step, values in enumerate(zip(*curves.values(), strict=True), 1)]
    text = "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows)
    (folder / "metrics.csv").write_text(text)
    return folder
