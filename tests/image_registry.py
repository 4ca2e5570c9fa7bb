"""Runs Debian's docker-registry, and pushes images to it."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import requests

from harness import DEADLINE, ROOT, eventually, need
from image_builder import Image, Index


def registry_program() -> str:
    return shutil.which(ROOT / ".venv" / "bin" / "docker-registry") or need("docker-registry")


class Registry:
    """`prefix` goes before its command. `tls` is a certificate and its key. `config` adds settings."""

    def __init__(
        self,
        folder: Path,
        address: str = "127.0.0.1:0",
        prefix: Sequence[str] = (),
        tls: tuple[Path, Path] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        http: dict[str, Any] = {"addr": address, "secret": "for tests"}
        if tls:
            http["tls"] = {"certificate": str(tls[0]), "key": str(tls[1])}
        storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
        settings = {"version": "0.1", "storage": storage, "http": http, **(config or {})}
        (folder / "registry.yml").write_text(json.dumps(settings))
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(tls[0]) if tls else True
        self._log = folder / "registry.log"
        with self._log.open("wb") as log:
            command = [*prefix, registry_program(), "serve", str(folder / "registry.yml")]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            self.address: str = eventually(self._listening, "the registry to listen")
        except BaseException:
            self.close()
            raise
        self.url = f"{'https' if tls else 'http'}://{self.address}"

    def _listening(self) -> str | None:
        assert self.process.poll() is None, self._log.read_text()
        found = re.search(r'listening on ([^\s",]+)[",]', self._log.read_text())
        return found[1] if found else None

    def push(self, name: str, image: Image | Index) -> str:
        """`name` is `REPOSITORY:TAG`. Returns the reference to pull."""
        repository, _, tag = name.partition(":")
        self._push(repository, tag or "latest", image)
        return f"{self.address}/{name}"

    def _push(self, repository: str, tag: str, image: Image | Index) -> None:
        base = f"{self.url}/v2/{repository}"
        if isinstance(image, Index):
            for each in image.images:
                self._push(repository, each.digest, each)
        else:
            for digest, blob in image.blobs.items():
                if not self.session.head(f"{base}/blobs/{digest}", timeout=DEADLINE).ok:
                    upload = self._send("POST", f"{base}/blobs/uploads/").headers["Location"]
                    self._send("PUT", upload, params={"digest": digest}, data=blob)
        headers = {"Content-Type": image.media_type}
        self._send("PUT", f"{base}/manifests/{tag}", data=image.manifest, headers=headers)

    def _send(self, method: str, url: str, **options: Any) -> requests.Response:
        response = self.session.request(method, url, timeout=DEADLINE, **options)
        assert response.ok, response.text
        return response

    def requests(self) -> list[str]:
        """`METHOD PATH` of each request that qfaas has made."""
        # A request is logged after its answer, so wait for a later one to show.
        mark = uuid.uuid4().hex
        self.session.get(f"{self.url}/v2/?{mark}", timeout=DEADLINE)
        eventually(lambda: f"{mark} HTTP" in self._log.read_text(), "the registry's log")
        return re.findall(r'"(\w+ \S+) HTTP/[\d.]+" \d+ \d+ "[^"]*" "qfaas/', self._log.read_text())

    def close(self) -> None:
        self.session.close()
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Registry:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
