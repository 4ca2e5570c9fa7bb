"""Packs a release: the archive with both programs, the wheel, the npm package and their checksums."""

from __future__ import annotations

import argparse
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from images import ROOT, Failure, sha256, static_handler, version

MANUAL = ("LICENSE", "README.md", "SECURITY.md", "docs", "examples", "deploy/systemd")
LEFT_OUT = {"__pycache__", "node_modules"}


def portable(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Drops the builder's user and umask, which tar would give to the files when root unpacks them."""
    if Path(entry.name).name in LEFT_OUT:
        return None
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    entry.mode = 0o755 if entry.mode & 0o100 else 0o644
    return entry


def write_archive(binaries: Path, output: Path) -> None:
    if not (binaries / "qfaas").is_file():
        raise Failure(f"{binaries} has no qfaas. Run `make build`, or set QFAAS_BIN_DIR to its folder.")
    # Only Linux runs images, and only they need the handler to be static.
    handler = static_handler(binaries) if sys.platform == "linux" else binaries / "qfaas-handler"
    members = {"qfaas": binaries / "qfaas", "qfaas-handler": handler, **{it: ROOT / it for it in MANUAL}}
    release = f"qfaas-{version()}-{platform.system()}-{platform.machine()}".lower()
    with tarfile.open(output / f"{release}.tar.gz", "w:gz", compresslevel=6, dereference=True) as archive:
        for name, path in members.items():
            archive.add(path, f"{release}/{name}", filter=portable)


def write_libraries(output: Path) -> None:
    wheel = ["wheel", "--quiet", "--disable-pip-version-check", "--no-deps", "--wheel-dir", str(output)]
    subprocess.run([sys.executable, "-m", "pip", *wheel, str(ROOT / "chainlib-python")], check=True)
    pack = ["npm", "pack", "--loglevel", "warn", "--pack-destination", str(output)]
    subprocess.run(pack, cwd=ROOT / "chainlib-node", stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binaries", type=Path, required=True)
    parser.add_argument("--target", type=Path, required=True, help="the folder in which dist/ is replaced")
    given = parser.parse_args()
    output = given.target.resolve() / "dist"
    try:
        if output.exists():
            shutil.rmtree(output)
        output.mkdir(parents=True)
        write_archive(given.binaries, output)
        write_libraries(output)
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    sums = "".join(f"{sha256(file.read_bytes())}  {file.name}\n" for file in sorted(output.iterdir()))
    (output / "SHA256SUMS").write_text(sums)
    print(f"In {output}:\n{sums}", end="")


if __name__ == "__main__":
    main()
