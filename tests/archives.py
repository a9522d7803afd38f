"""Synthetic archives in the GluonTS format."""

import io
import json
import tarfile


def build_archive(name, train, test):
    """Return a tar.gz file of the entries, with the resource forks that macOS adds."""
    members = {f"{name}/metadata/metadata.json": b"{\n}"}
    for part, entries in {"train": train, "test": test}.items():
        members[f"{name}/{part}/._{part}.json"] = b"\x00\x05\x16\x07\xff"
        members[f"{name}/{part}/{part}.json"] = format_entries(entries)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, content in members.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def format_entries(entries):
    """`entries` are pairs of a start time and a list of values."""
    lines = (json.dumps({"start": start, "target": values}) + "\n" for start, values in entries)
    return "".join(lines).encode()
