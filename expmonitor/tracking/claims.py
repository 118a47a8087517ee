"""Which reader each folder and file of a survey belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from expmonitor.files import Entry
from expmonitor.readers import READERS, Reader
from expmonitor.tracking.scanner import Node, Root, join


@dataclass(frozen=True)
class Claim:
    reader: type[Reader]
    folder: str
    file: str | None
    entries: dict[str, Entry]
    real: str  # its path with links resolved, which is the same however the user spelt it

    @property
    def path(self) -> str:
        return join(self.folder, self.file) if self.file else self.folder


def is_slurm_log(name: str) -> bool:
    return name.startswith("slurm-") and name.endswith(".out")


def claims_of(root: Root) -> Iterator[Claim]:
    taken: set[str] = set()  # subfolders that are part of a run above them
    for node in root.node.walk() if root.node else ():
        folder = node.folder
        inside = node.depth >= len(root.patterns)
        members: set[str] = set()
        offered = [name for name in folder.files if inside or root.names_file(node.depth, name)]
        if folder.path in taken:
            offered = []
        elif inside and (claim := _folder_claim(node)):
            yield claim
            members |= claim.entries.keys()
            taken |= {join(folder.path, str(above)) for name in members for above in PurePosixPath(name).parents[:-1]}
            offered = [] if claim.reader.owns_folder else [name for name in offered if name not in members]
        for name in sorted(offered):
            if claim := _file_claim(node, name):
                yield claim
                members.add(name)
        node.unclaimed = [name for name in offered if name in folder.heads and name not in members]


def _claim(reader: type[Reader], node: Node, file: str | None, members: list[str]) -> Claim:
    folder, entries = node.folder, {}
    for member in members:
        *parents, name = member.split("/")
        holder = folder
        for parent in parents:
            holder = holder.folders[parent]
        entries[member] = holder.files[name]
    return Claim(reader, folder.path, file, entries, join(node.real, file) if file else node.real)


def _folder_claim(node: Node) -> Claim | None:
    folder = node.folder
    for reader in READERS:
        if (members := reader.claim_folder(folder)) is not None:
            return _claim(reader, node, None, [*members, *filter(is_slurm_log, folder.files)])
    return None


def _file_claim(node: Node, name: str) -> Claim | None:
    root = node.root
    # "*" matches everything, so it names nothing outright; "*.csv" does.
    named = root.names_file(node.depth, name) and (root.literal or not root.patterns[-1].endswith("*"))
    for reader in READERS:
        if (members := reader.claim_file(node.folder, name, named)) is not None:
            return _claim(reader, node, name, members)
    return None
