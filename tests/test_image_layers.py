"""What unpacking makes of a layer, seen through overlayfs itself, and what it refuses."""

import os
import struct
import tarfile
from pathlib import Path

import pytest

from image_builder import (
    MTIME,
    File,
    Folder,
    Hardlink,
    Image,
    Layer,
    Opaque,
    Symlink,
    Whiteout,
    compress,
    digest,
    layer,
    tar,
)

TREE = "find . -mindepth 1 | LC_ALL=C sort"


def special(kind, **fields):
    info = tarfile.TarInfo()
    info.type = kind
    for name, value in fields.items():
        setattr(info, name, value)
    return info


def refusal(cache, bad, *args):
    archive = Image([bad]).write_archive(cache.folder / "bad.tar", "bad:1")
    message = cache.refusal("load", archive, *args)
    assert cache.layers() == set()
    assert list(cache.path.glob("work/*/*")) == []
    assert cache.json("list") == []
    return message


def test_owners_modes_times_links_and_attributes_are_kept(image_cache):
    bind_service = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0)
    marks = {"user.note": b"kept", "security.capability": bind_service}
    hostile = {"trusted.overlay.redirect": b"/etc", "user.overlay.opaque": b"y", "security.selinux": b"x"}
    entries = {
        "home": Folder(0o2550, 1000, 3_000_000, xattrs=hostile),
        "home/tool": File("x", 0o4755, 1000, 1001, marks),
        "home/same": Hardlink("/home/tool"),
        "home/link": Symlink("/etc/passwd"),
        "home/pipe": special(tarfile.FIFOTYPE, mode=0o600),
        "home/disk": special(tarfile.BLKTYPE, devmajor=8),
        "home/" + "ü" * 120: "a long name",
    }
    home = Path(image_cache.load(Image([layer(entries)]))["layers"][0]) / "home"

    def described(path):
        status = path.lstat()
        return oct(status.st_mode), status.st_uid, status.st_gid, status.st_mtime

    assert described(home) == ("0o42550", 1000, 3_000_000, MTIME)
    assert described(home / "tool") == ("0o104755", 1000, 1001, MTIME)
    assert (home / "same").samefile(home / "tool")
    assert os.readlink(home / "link") == "/etc/passwd"
    assert (home / "pipe").is_fifo()
    assert (home / ("ü" * 120)).read_text() == "a long name"
    assert not (home / "disk").exists()
    assert {name: os.getxattr(home / "tool", name) for name in marks} == marks
    assert not [name for name in os.listxattr(home) if "overlay" in name]
    assert image_cache.path.stat().st_mode & 0o777 == 0o700


def test_whiteouts_hide_lower_layers_and_never_their_own(image_cache):
    names = ["a/gone", "a/kept", "b/old", "c/old", "d/old", "e/old", "own"]
    upper = [
        ("a/gone", Whiteout()),
        ("b/new", ""), ("b", Opaque()),
        ("c", Whiteout()),
        ("d", Whiteout()), ("d/new", ""),
        ("e/new", ""), ("e", Whiteout()),
        ("own", "upper"), ("own", Whiteout()),
    ]  # fmt: skip
    loaded = image_cache.load(Image([layer(dict.fromkeys(names, "lower")), layer(upper)]))
    expected = ["./a", "./a/kept", "./b", "./b/new", "./d", "./d/new", "./e", "./e/new", "./own", "upper"]
    assert image_cache.mounted(loaded, f"{TREE}; cat own") == expected


def test_an_opaque_root_hides_every_lower_layer(image_cache):
    loaded = image_cache.load(Image([layer({"old": ""}), layer({".": Opaque(), "new": ""})]))
    assert image_cache.mounted(loaded, TREE) == ["./new"]


def test_a_folder_that_a_layer_only_implies_keeps_its_owner_and_mode(image_cache):
    base = layer(
        {"tmp": Folder(0o1777), "home": Folder(0o711), "home/app": Folder(0o700, 7, 7), "x": Folder(0o700)}
    )
    files = layer({"tmp/file": "", "home/app/file": "", "x/file": ""})
    loaded = image_cache.load(Image([base, files, layer({"x": Whiteout()})]))
    shown = image_cache.mounted(loaded, "stat -c '%a %u' tmp home home/app; ls . tmp")
    assert shown == ["1777 0", "711 0", "700 7", ".:", "home", "tmp", "", "tmp:", "file"]
    assert image_cache.mounted(image_cache.load(Image([files])), "stat -c '%a %u' home/app") == ["755 0"]


def test_127_layers_mount_with_one_of_them_twice(image_cache):
    layers = [layer({"top": str(number), f"file{number}": ""}, "none") for number in range(126)]
    loaded = image_cache.load(Image([*layers, layers[5]]))
    assert image_cache.mounted(loaded, "ls | wc -l; cat top") == ["127", "5"]


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_layer_may_be_several_compressed_frames(image_cache, compression):
    content = os.urandom(100_000).hex()
    data = tar({"file": content})
    skippable = struct.pack("<II", 0x184D2A50, 3) + b"toc" if compression == "zstd" else b""
    blob = compress(data[:70_000], compression) + skippable + compress(data[70_000:], compression) + skippable
    root = image_cache.load(Image([Layer(blob, digest(data), compression)]))["layers"][0]
    assert Path(root, "file").read_text() == content


def test_a_layer_may_end_right_after_its_last_file(image_cache):
    data = tar({"file": "end"}).rstrip(b"\0")
    root = image_cache.load(Image([Layer(data, digest(data), "none")]))["layers"][0]
    assert Path(root, "file").read_text() == "end"


def test_no_path_or_symlink_leads_out_of_the_layer(image_cache, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir(0o700)
    (outside / "file").write_text("mine")
    before = outside.stat(), (outside / "file").stat()
    entries = [
        (f"{outside}/by-name", "in"),
        ("absolute", Symlink(str(outside))), ("absolute/by-absolute", "in"), ("absolute/file", Whiteout()),
        ("relative", Symlink("../" * 20 + str(outside)[1:])), ("relative/by-relative", "in"),
        ("last", Symlink(str(outside / "file"))), ("last", File("in", 0o777, 5)),
        ("folder", Symlink(str(outside))), ("folder", Folder(0o777, 5)),
        ("swapped", Folder()), ("swapped/file", Folder()), ("swapped", Symlink(str(outside))),
        ("swapped/by-swap", "in"),
        ("link", Symlink(str(outside / "file"))), ("hard", Hardlink("link")), ("hard", "in"),
    ]  # fmt: skip
    root = Path(image_cache.load(Image([layer(entries)]))["layers"][0])
    after = outside.stat(), (outside / "file").stat()
    assert [(it.st_ctime_ns, it.st_nlink) for it in after] == [(it.st_ctime_ns, it.st_nlink) for it in before]
    assert os.listdir(outside) == ["file"]
    inside = root / outside.relative_to("/")
    assert {file.name for file in inside.glob("by-*")} == {"by-name", "by-absolute", "by-relative", "by-swap"}


def test_a_hard_link_reaches_no_file_of_the_host(image_cache, tmp_path):
    victim = tmp_path / "victim"
    victim.write_text("mine")
    for entries in (
        {"link": Hardlink(str(victim))},
        {"link": Hardlink("../" * 20 + str(victim)[1:])},
        {"way": Symlink(str(tmp_path)), "link": Hardlink("way/victim")},
    ):
        assert "no file of its layer" in refusal(image_cache, layer(entries))
    assert victim.stat().st_nlink == 1


@pytest.mark.parametrize(
    ("entries", "reason"),
    [
        ({"../escaped": ""}, "could lead out"),
        ({"a/.wh...": ""}, "names no file"),
        ({"loop": Symlink("loop"), "loop/file": ""}, "levels of symbolic links"),
        ({"file": "", "file/below": ""}, "is not a folder"),
        ({"a/" * 300 + "file": ""}, "256 deep"),
        ({"file": File(xattrs={"user.huge": b"x" * (2 << 20)})}, "too much data outside its files"),
        ({"file": File(uid=2**32)}, "out of range"),
    ],
)
def test_an_unsound_layer_is_refused_and_leaves_nothing(image_cache, entries, reason):
    assert reason in refusal(image_cache, layer(entries))


def test_the_size_limit_counts_unpacked_bytes_and_empty_entries(image_cache):
    for entries in ({"zeros": bytes(2 << 20)}, {f"empty{number}": "" for number in range(300)}):
        assert "--image-max-size" in refusal(image_cache, layer(entries), "--image-max-size", "1Mi")


def test_a_layer_must_have_the_diff_id_that_it_is_stored_under(image_cache):
    forged = Layer(layer({"file": "forged"}).blob, layer({"file": "real"}).diff_id, "gzip")
    assert "its digest is" in refusal(image_cache, forged)
