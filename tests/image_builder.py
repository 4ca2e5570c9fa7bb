"""Builds small OCI images from files, with no container tool."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import platform
import re
import subprocess
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from harness import need

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MTIME = 1_700_000_000
"""Of every entry, so that the same files give the same digest."""

OCI = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "none": "application/vnd.oci.image.layer.v1.tar",
    "gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
}
DOCKER = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}


@dataclass
class File:
    content: bytes | str = b""
    mode: int = 0o644
    uid: int = 0
    gid: int = 0
    xattrs: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Folder:
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    xattrs: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Symlink:
    target: str


@dataclass
class Hardlink:
    target: str


class Whiteout:
    """Deletes what lower layers have at this path."""


class Opaque:
    """Hides what lower layers have in this folder."""


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def descriptor(media_type: str, data: bytes) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": digest(data), "size": len(data)}


def members(name: str, entry: Any) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    if isinstance(entry, Path) and entry.is_dir():
        yield from members(name, Folder(entry.stat().st_mode & 0o7777))
        for child in sorted(entry.iterdir()):
            yield from members(
                f"{name}/{child.name}", Symlink(os.readlink(child)) if child.is_symlink() else child
            )
        return
    if isinstance(entry, Path):
        entry = File(entry.read_bytes(), entry.stat().st_mode & 0o7777)
    elif isinstance(entry, (str, bytes)):
        entry = File(entry, 0o755 if entry[:2] in ("#!", b"#!") else 0o644)
    elif isinstance(entry, Whiteout):
        name, entry = str(PurePosixPath(name).with_name(".wh." + PurePosixPath(name).name)), File()
    elif isinstance(entry, Opaque):
        name, entry = f"{name}/.wh..wh..opq", File()
    elif isinstance(entry, tarfile.TarInfo):
        entry.name = name
        yield entry, b""
        return
    info, content = tarfile.TarInfo(name), b""
    info.mtime = MTIME
    if isinstance(entry, (Symlink, Hardlink)):
        info.type = tarfile.SYMTYPE if isinstance(entry, Symlink) else tarfile.LNKTYPE
        info.linkname = entry.target
    else:
        info.mode, info.uid, info.gid = entry.mode, entry.uid, entry.gid
        info.pax_headers = {f"SCHILY.xattr.{key}": os.fsdecode(value) for key, value in entry.xattrs.items()}
        if isinstance(entry, Folder):
            info.type = tarfile.DIRTYPE
        else:
            content = entry.content.encode() if isinstance(entry.content, str) else entry.content
    info.size = len(content)
    yield info, content


def tar(entries: Mapping[str, Any] | Sequence[tuple[str, Any]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, entry in entries.items() if isinstance(entries, Mapping) else entries:
            for info, content in members(name, entry):
                archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def compress(data: bytes, compression: str) -> bytes:
    if compression == "zstd":
        return subprocess.run([need("zstd"), "-1c"], input=data, stdout=subprocess.PIPE, check=True).stdout
    return gzip.compress(data, 1, mtime=0) if compression == "gzip" else data


@dataclass
class Layer:
    blob: bytes
    diff_id: str
    compression: str

    @property
    def digest(self) -> str:
        return digest(self.blob)


def layer(entries: Mapping[str, Any] | Sequence[tuple[str, Any]], compression: str = "gzip") -> Layer:
    """An entry is text or bytes, a host's file or tree as a `Path`, or one of the classes above."""
    data = tar(entries)
    return Layer(compress(data, compression), digest(data), compression)


def program(path: str | Path, at: str | None = None) -> dict[str, Path]:
    """The entries for a host's program and its shared libraries."""
    listing = subprocess.run(["ldd", str(path)], capture_output=True, text=True, check=False).stdout
    libraries = {name.lstrip("/"): Path(name) for name in re.findall(r"(/\S+) \(0x", listing)}
    return {(at or str(path)).lstrip("/"): Path(path), **libraries}


class Image:
    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        cmd: Sequence[str] | None = None,
        entrypoint: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        user: str = "",
        workdir: str = "",
        architecture: str = ARCHITECTURE,
        types: Mapping[str, str] = OCI,
    ) -> None:
        self.layers = list(layers)
        self.platform = {"os": "linux", "architecture": architecture}
        variables = [f"{name}={value}" for name, value in {"PATH": PATH, **(env or {})}.items()]
        run = {"Cmd": cmd, "Entrypoint": entrypoint, "Env": variables, "User": user, "WorkingDir": workdir}
        rootfs = {"type": "layers", "diff_ids": [each.diff_id for each in layers]}
        self.config = json.dumps({**self.platform, "config": run, "rootfs": rootfs}).encode()
        self.id = digest(self.config)
        self.media_type = types["manifest"]
        manifest = {
            "schemaVersion": 2,
            "mediaType": self.media_type,
            "config": descriptor(types["config"], self.config),
            "layers": [descriptor(types[each.compression], each.blob) for each in layers],
        }
        self.manifest = json.dumps(manifest).encode()
        self.digest = digest(self.manifest)
        self.blobs = {self.id: self.config, **{each.digest: each.blob for each in layers}}

    def layout(self, name: str | None) -> dict[str, bytes]:
        """The files of an OCI layout."""
        entry = descriptor(self.media_type, self.manifest)
        if name:
            tag = name.rpartition(":")[2]
            entry["annotations"] = {
                "io.containerd.image.name": name,
                "org.opencontainers.image.ref.name": tag,
            }
        blobs = {**self.blobs, self.digest: self.manifest}
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [entry]}).encode(),
            **{"blobs/" + key.replace(":", "/"): blob for key, blob in blobs.items()},
        }

    def write_layout(self, folder: Path, name: str | None = None) -> Path:
        for path, content in self.layout(name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder

    def write_archive(self, path: Path, name: str | None = None) -> Path:
        path.write_bytes(tar(self.layout(name)))
        return path


class Index:
    """Images for several platforms, under one name."""

    def __init__(self, images: Sequence[Image], types: Mapping[str, str] = OCI) -> None:
        self.images = list(images)
        self.media_type = types["index"]
        entries = [
            {**descriptor(each.media_type, each.manifest), "platform": each.platform} for each in images
        ]
        index = {"schemaVersion": 2, "mediaType": self.media_type, "manifests": entries}
        self.manifest = json.dumps(index).encode()
        self.digest = digest(self.manifest)
