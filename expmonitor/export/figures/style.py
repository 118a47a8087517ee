"""The user's choices for a figure, and the labels, legend and caption that follow from them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from string import ascii_lowercase

from expmonitor.charts.chart import Chart, LegendEntry

LEGEND_PLACES = {"below": "below", "above": "above", "right": "on the right", "inside": "inside", "none": "none"}
FONT_SIZES = 5, 24  # least and most, in points
USUAL_FONT_SIZE = 8.0


@dataclass(frozen=True)
class Labels:
    """A chart's title and axis labels. None means that the chart's own text is used."""

    title: str | None = None
    x: str | None = None
    y: str | None = None


@dataclass(frozen=True)
class FigureStyle:
    """The font size, legend position, caption and custom labels of figures."""

    font_size: float = USUAL_FONT_SIZE
    legend: str = "below"
    caption: bool = True
    labels: Mapping[str, Labels] = field(default_factory=dict)  # by `identity`
    names: Mapping[str, str] = field(default_factory=dict)  # legend names by default name; "" hides an entry

    @property
    def is_valid(self) -> bool:
        """Return whether the legend position and the font size are supported."""
        return self.legend in LEGEND_PLACES and FONT_SIZES[0] <= self.font_size <= FONT_SIZES[1]

    def with_typed_names(self, names: Iterable[str]) -> "FigureStyle":
        """Return the style with the names that the user gave to runs and groups, so that they may hold formulas."""
        return replace(self, names={name: name for name in names if "$" in name} | dict(self.names))

    def labels_of(self, chart: Chart) -> Labels:
        """Return the chart's labels, with the user's in place of the defaults."""
        typed = self.labels.get(identity(chart), Labels())
        return replace(usual_labels(chart), **{part: text for part, text in vars(typed).items() if text is not None})

    def name_of(self, label: str) -> str:
        """Return the user's name for a legend entry. A group keeps its name when its count changes."""
        name, count = split_count(label)
        name = self.names.get(name, name)
        return name and name + count

    def applied(self, chart: Chart) -> Chart:
        """Return the chart with the user's labels and legend names."""
        title, x, y = (text or "" for text in astuple(self.labels_of(chart)))
        legend = tuple(key._replace(label=name) for key in chart.legend if (name := self.name_of(key.label)))
        notes = chart.notes
        for typed in filter(lambda name: "$" in name and self.names[name], self.names):
            notes = tuple(note.replace(typed, self.names[typed]) for note in notes)
        return replace(
            chart,
            notes=notes,
            title=title,
            x_label=x,
            y_label=y,
            legend=() if self.legend == "none" else legend,
            x_names=tuple((at, self.name_of(name) or name) for at, name in chart.x_names),
        )


@dataclass(frozen=True)
class Exported:
    """The last figure that was saved from the window."""

    charts: tuple[str, ...] = ()  # by `catalogue.stored_key`
    selected: str = ""  # the run that the single-run charts showed
    style: FigureStyle = FigureStyle()


def identity(chart: Chart) -> str:
    """Return the key under which the user's labels for the chart are stored."""
    return chart.key or chart.title


def split_count(label: str) -> tuple[str, str]:
    """Split a group's label into its name and its count, such as " (n=3)". The count may be empty."""
    name, mark, count = label.rpartition(" (n=")
    return (name, mark + count) if name and count.endswith(")") else (label, "")


def usual_labels(chart: Chart) -> Labels:
    """Return the default labels. A title that only names the quantity becomes the y label instead."""
    title, y = chart.title, chart.y_label
    if not chart.picture and (y.casefold() == title.casefold() or (not y and len(title) <= 30)):
        title, y = "", y or title
    return Labels(title, chart.x_label, y)


def letter(index: int) -> str:
    """Return the letter of the panel with that index: a to z, then aa, bb and so on."""
    return ascii_lowercase[index % 26] * (index // 26 + 1)


def caption(charts: Sequence[Chart]) -> str:
    """Return a caption with each remark once, after the letters of its panels unless it holds for all."""
    panels: dict[str, list[str]] = {}
    for index, chart in enumerate(charts):
        for remark in dict.fromkeys((chart.smoothing, *chart.remarks)):
            if remark not in ("", chart.title, chart.y_label):
                panels.setdefault(remark, []).append(letter(index))
    sentences: dict[str, list[str]] = {"": []}
    for remark, letters in panels.items():
        sentences.setdefault("" if len(letters) == len(charts) else f"({', '.join(letters)}) ", []).append(remark)
    return " ".join(f"{start}{'; '.join(each).removesuffix('.')}." for start, each in sentences.items() if each)


def with_one_entry_per_group(charts: Sequence[Chart]) -> list[Chart]:
    """Return the charts, with a group's count moved to their notes if it differs between them."""
    labels = {key.label for chart in charts for key in chart.legend if key.names_run}
    variants = Counter(split_count(label)[0] for label in labels)
    changed = []
    for chart in charts:
        legend, notes = [], list(chart.notes)
        for key in chart.legend:
            name, count = split_count(key.label)
            if count and variants[name] > 1:
                legend.append(key._replace(label=name))
                notes.append(key.label)
            else:
                legend.append(key)
        changed.append(replace(chart, legend=tuple(legend), notes=tuple(notes)))
    return changed


def shared_entries(charts: Sequence[Chart]) -> list[LegendEntry]:
    """Return the entries of the figure's own legend: the runs, and entries that several charts have."""
    counts = Counter(key for chart in charts for key in dict.fromkeys(chart.legend))
    keys = [key for key, count in counts.items() if len(charts) == 1 or key.names_run or count > 1]
    return keys if len(charts) == 1 else sorted(keys, key=lambda key: not key.names_run)
