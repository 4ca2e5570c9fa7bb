"""Builds the images that the Helm chart needs, and pushes them: `make images REGISTRY=…`.

An image is only this machine's binaries and the libraries that they load. So there is no base image
to pull and no daemon to run, and the same binaries give the same digest.
"""

from __future__ import annotations

import argparse
import hashlib
import io
import json
import platform
import re
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parent.parent
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
USER = 65532
NAME_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
REGISTRY = re.compile(rf"(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?:/{NAME_PART})*")
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)


class Failure(Exception):
    """Its text gives the cause and the remedy."""


@dataclass
class Image:
    name: str
    layers: Sequence[Mapping[str, bytes]]
    """Files by path. What seldom changes comes first, so that nodes keep it."""
    config: Mapping[str, object]

    def write(self, archive: Path, reference: str) -> None:
        """In the format of `docker save`, which every container tool loads."""
        layers = {f"{sha256(layer)}.tar": layer for layer in map(tar, self.layers)}
        config = {
            "os": "linux",
            "architecture": ARCHITECTURES.get(platform.machine(), platform.machine()),
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{Path(name).stem}" for name in layers]},
        }
        manifest = [{"Config": "config.json", "RepoTags": [reference], "Layers": list(layers)}]
        documents = {"config.json": config, "manifest.json": manifest}
        archive.write_bytes(
            tar({**layers, **{name: json.dumps(it).encode() for name, it in documents.items()}})
        )


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def tar(files: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in sorted({*folders, *files}):
            entry, content = tarfile.TarInfo(name), files.get(name, b"")
            entry.type = tarfile.DIRTYPE if name in folders else tarfile.REGTYPE
            entry.mode = 0o755 if name in folders or content.startswith(b"\x7fELF") else 0o644
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def libraries(program: Path) -> list[Path]:
    """What the program loads at its start. Nothing, if it is static."""
    listing = subprocess.run(["ldd", str(program)], capture_output=True, text=True, check=False).stdout
    if "not found" in listing:
        raise Failure(f"{program} needs libraries that this machine lacks:\n{listing}")
    return [Path(path) for path in re.findall(r"(/\S+) \(0x", listing)]


def stripped(program: Path) -> bytes:
    if not program.is_file():
        raise Failure(
            f"{program} is missing. Run `make build`, or set QFAAS_BIN_DIR to the binaries' folder."
        )
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, program.name)
        subprocess.run(["strip", "-o", str(copy), str(program)], check=True)
        return copy.read_bytes()


def static_handler(binaries: Path) -> Path:
    """It runs inside other people's images, which may have another C library or none."""
    handler = binaries / "qfaas-handler-static"
    if not handler.exists():
        handler = binaries / "qfaas-handler"
    if libraries(handler):
        raise Failure(
            f"{handler} is not static. Install the static C and C++ libraries (on Fedora, glibc-static and "
            "libstdc++-static), run `cargo clean --release -p qfaas-handler`, and try again."
        )
    return handler


def system_files(program: Path) -> dict[str, bytes]:
    """What a dynamic program needs around it, to look up names and check public certificates."""
    loaded = libraries(program)
    # Before version 2.34, glibc loads these at the first look-up.
    late = ("libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2")
    loaded += [libc.with_name(name) for libc in loaded if libc.name == "libc.so.6" for name in late]
    authorities = ssl.get_default_verify_paths().openssl_cafile
    bundles = (Path("/etc/ssl/certs/ca-certificates.crt"), Path(authorities))
    bundle = next((path for path in bundles if path.is_file()), None)
    if bundle is None:
        raise Failure("This machine has no public certificate authorities. Install ca-certificates.")
    return {
        **{str(path).lstrip("/"): path.read_bytes() for path in loaded if path.exists()},
        "etc/ssl/certs/ca-certificates.crt": bundle.read_bytes(),
        "etc/nsswitch.conf": b"hosts: files dns\n",
        "etc/passwd": f"qfaas:x:{USER}:{USER}::/:/sbin/nologin\n".encode(),
        "etc/group": f"qfaas:x:{USER}:\n".encode(),
    }


def chain_libraries() -> dict[str, bytes]:
    """Function pods get these from the handler's image."""
    places = {"python/qfaas": "chainlib-python/src/qfaas", "node_modules/qfaas": "chainlib-node/bundled"}
    return {
        f"{place}/{path.relative_to(ROOT / source)}": path.read_bytes()
        for place, source in places.items()
        for path in (ROOT / source).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def images(binaries: Path) -> list[Image]:
    qfaas, handler = stripped(binaries / "qfaas"), stripped(static_handler(binaries))
    licence = {"usr/share/doc/qfaas/LICENSE": (ROOT / "LICENSE").read_bytes()}
    labels = {
        "org.opencontainers.image.licenses": "Apache-2.0",
        "org.opencontainers.image.version": version(),
    }
    common = {"User": f"{USER}:{USER}", "Env": ["PATH=/usr/bin"], "Labels": labels}
    gateway = [{**system_files(binaries / "qfaas"), **licence}, {"usr/bin/qfaas": qfaas}]
    watchdog = [{"fwatchdog": handler, **chain_libraries(), **licence}]
    return [
        Image("qfaas", gateway, {**common, "Entrypoint": ["/usr/bin/qfaas"]}),
        Image("qfaas-handler", watchdog, {**common, "Entrypoint": ["/fwatchdog"]}),
    ]


def version() -> str:
    return str(re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[0])


def push(archive: Path, reference: str, insecure: bool) -> str:
    """Returns the image's digest. skopeo uses the logins of docker, podman and buildah."""
    if not shutil.which("skopeo"):
        raise Failure(f"Pushing needs skopeo. Or: docker load -i {archive} && docker push {reference}")
    digest = archive.with_suffix(".digest")
    # The policy that is waived here is about signatures on the source, which is our own file.
    command = ["skopeo", "--insecure-policy", "copy", "--quiet", "--digestfile", str(digest)]
    command += [*(["--dest-tls-verify=false"] if insecure else []), f"docker-archive:{archive}"]
    done = subprocess.run([*command, f"docker://{reference}"], stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise Failure(
            f"Could not push {reference}:\n{done.stderr.strip()}\n"
            f"If it wants a login, run `skopeo login {reference.partition('/')[0]}`. "
            "If it has no trusted certificate, add INSECURE=1."
        )
    return digest.read_text()


def publish(binaries: Path, output: Path, registry: str, tag: str, insecure: bool) -> dict[str, object]:
    """Returns the chart's values for the images. With no registry it only writes their archives."""
    if registry and not REGISTRY.fullmatch(registry):
        raise Failure(f"REGISTRY={registry} is not HOST[:PORT][/PATH] in lower case, such as ghcr.io/you.")
    if not TAG.fullmatch(tag):
        raise Failure(f"TAG={tag} is not a tag: use up to 128 letters, digits, dots, dashes and underscores.")
    if sys.platform != "linux":
        raise Failure(
            "The images hold this machine's binaries, so build them on Linux, on the nodes' CPU type."
        )
    output.mkdir(parents=True, exist_ok=True)
    prefix, digests = registry or "localhost", {}
    for image in images(binaries):
        archive, reference = output / f"{image.name}.tar", f"{prefix}/{image.name}:{tag}"
        image.write(archive, reference)
        if registry:
            digests[image.name] = push(archive, reference, insecure)
        print(f"Pushed {reference}" if registry else f"Wrote {archive}, which holds {reference}")
    return {"images": {"registry": prefix, "tag": tag, "digests": digests}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--registry", default="")
    parser.add_argument("--tag", default="")
    parser.add_argument("--insecure", action="store_true")
    given = parser.parse_args()
    try:
        values = publish(
            given.binaries, given.output, given.registry.rstrip("/"), given.tag or version(), given.insecure
        )
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    file = given.output / "values.json"
    file.write_text(json.dumps(values, indent=2) + "\n")
    if not given.registry:
        print("Nothing was pushed. To push: make images REGISTRY=ghcr.io/you")
    print(f"\nhelm upgrade --install qfaas ./deploy --namespace openfaas --create-namespace -f {file}")


if __name__ == "__main__":
    main()
