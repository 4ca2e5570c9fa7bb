"""`qfaas image`, against a real registry and real archives."""

import contextlib
import fcntl
import gzip
import json
import os
import pty
import subprocess
import termios
from pathlib import Path

import pytest

from harness import DEADLINE, QFAAS, need
from image_builder import ARCHITECTURE, DOCKER, OCI, Image, Index, Symlink, layer, tar
from image_registry import Registry

BASE = layer({"base": os.urandom(200_000)})


def image(text, **options):
    return Image([BASE, layer({"file": text})], **options)


def content(installed):
    return Path(installed["layers"][0], "file").read_text()


def names(cache):
    return sorted(name for entry in cache.json("list") for name in entry["names"])


def test_a_tag_is_pulled_once_and_again_when_it_has_moved(image_cache, registry):
    first, second = image("one"), Image([BASE, layer({"file": "two"}, "zstd")])
    reference = registry.push("moved:1", first)
    assert image_cache.run("pull", reference).stdout == f"Pulled {reference} ({first.id[7:19]})\n"
    count = len(registry.requests())
    assert image_cache.pull(reference)["changed"] is False
    assert registry.requests()[count:] == ["GET /v2/", "HEAD /v2/moved/manifests/1"]

    registry.push("moved:1", second)
    pulled = image_cache.pull(reference)
    assert (pulled["id"], pulled["digest"], content(pulled)) == (second.id, second.digest, "two")
    assert registry.requests().count(f"GET /v2/moved/blobs/{BASE.digest}") == 1
    assert content(image_cache.pull(f"{reference}@{first.digest}")) == "one"


@pytest.mark.parametrize("types", [OCI, DOCKER], ids=["oci", "docker"])
def test_an_index_gives_this_machines_image(image_cache, registry, types):
    other, demanding = image("other", architecture="s390x", types=types), image("v9", types=types)
    demanding.platform["variant"] = "v9"
    index = Index([other, demanding, image("mine", types=types)], types)
    pulled = image_cache.pull(registry.push("index:1", index))
    assert (content(pulled), pulled["digest"]) == ("mine", index.digest)
    for wrong in (Index([other], types), other):
        message = image_cache.refusal("pull", registry.push("index:other", wrong))
        assert f"built for [linux/s390x], and this machine is linux/{ARCHITECTURE}" in message


def test_16_pulls_at_once_fetch_each_layer_once(image_cache, registry):
    shared = [layer({f"file{number}": os.urandom(300_000)}) for number in range(5)]
    references = [registry.push(f"crowd:{tag}", Image(shared, cmd=[tag])) for tag in "ab"]
    pulls = [image_cache.start("pull", reference) for reference in references * 8]
    for pull in pulls:
        _, complaints = pull.communicate(timeout=170)
        assert pull.returncode == 0, complaints
    asked = registry.requests()
    assert [asked.count(f"GET /v2/crowd/blobs/{each.digest}") for each in shared] == [1] * 5


def test_a_terminal_gets_bars(image_cache, registry):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, b"\x20\0\x70\0\0\0\0\0")
    command = [QFAAS, "image", "pull", registry.push("bars:1", image("bars"))]
    subprocess.run(
        command, env={**image_cache.env, "TERM": "xterm"}, stderr=theirs, check=True, timeout=DEADLINE
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert f"{BASE.digest[7:19]}  waiting     [".encode() in shown
    assert f"{BASE.digest[7:19]}  done".encode() in shown


def test_a_private_authority_must_be_given(image_cache, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=registry"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    command = [need("openssl"), *request.split(), *extensions.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    with Registry(tmp_path / "registry", tls=(certificate, key)) as registry:
        reference = registry.push("tls:1", image("tls"))
        assert "--registry-ca" in image_cache.refusal("pull", reference)
        assert "no PEM certificate" in image_cache.refusal("pull", reference, "--registry-ca", key)
        assert content(image_cache.pull(reference, "--insecure-registry", registry.address)) == "tls"
        # As on a machine that trusts no authority at all.
        image_cache.env.update(SSL_CERT_FILE=os.devnull, SSL_CERT_DIR=str(tmp_path / "none"))
        assert content(image_cache.pull(reference, "--registry-ca", certificate)) == "tls"


def test_plain_http_beyond_loopback_must_be_allowed(image_cache, registry):
    # This spelling of 127.0.0.1 is not taken for loopback.
    reference = registry.push("plain:1", image("plain")).replace("127.0.0.1", "127.1")
    image_cache.env = {name: value for name, value in image_cache.env.items() if "proxy" not in name.lower()}
    assert "give --insecure-registry" in image_cache.refusal("pull", reference)
    assert content(image_cache.pull(reference, "--insecure-registry", "127.1")) == "plain"


def test_wrong_names_are_explained(image_cache, registry):
    assert "Check the name and the tag" in image_cache.refusal("pull", f"{registry.address}/absent:1")
    assert "lower case" in image_cache.refusal("pull", f"{registry.address}/Upper")
    assert "has no image" in image_cache.refusal("remove", "absent")


def test_layouts_and_archives_load_plain_compressed_or_piped(image_cache, tmp_path):
    archive = image("archive").write_archive(tmp_path / "a.tar", "team/fn:1")
    [loaded] = image_cache.json("load", archive)
    assert (loaded["name"], content(loaded)) == ("docker.io/team/fn:1", "archive")

    layout = image("layout").write_layout(tmp_path / "layout")
    assert "give --name" in image_cache.refusal("load", layout)
    assert content(image_cache.json("load", layout, "--name", "fn")[0]) == "layout"

    (tmp_path / "a.tgz").write_bytes(gzip.compress(tar(image("piped").layout("piped:1"))))
    with (tmp_path / "a.tgz").open("rb") as piped:
        assert content(image_cache.json("load", "-", stdin=piped)[0]) == "piped"
    assert image_cache.json("load", tmp_path / "a.tgz")[0]["changed"] is False

    archive.write_bytes(archive.read_bytes()[:100_000])
    assert "cannot load" in image_cache.refusal("load", archive, "--name", "cut:1")
    archive.write_text("not an archive" * 100)
    assert "not a whole tar archive" in image_cache.refusal("load", archive)


def test_what_docker_save_writes_loads(image_cache, tmp_path):
    plain = layer({"file": "saved"}, "none")
    saved = Image([plain, plain])
    config = f"{saved.id[7:]}.json"
    manifest = [{"Config": config, "RepoTags": ["fn:a", "fn:b"], "Layers": ["1/layer.tar", "2/layer.tar"]}]
    files = {config: saved.config, "1/layer.tar": plain.blob, "2/layer.tar": Symlink("../1/layer.tar")}
    (tmp_path / "saved.tar").write_bytes(tar({**files, "manifest.json": json.dumps(manifest)}))
    loaded = image_cache.json("load", tmp_path / "saved.tar")
    assert [(each["id"], content(each)) for each in loaded] == [(saved.id, "saved")] * 2

    assert image_cache.json("remove", "fn:a") == {
        "names": ["docker.io/library/fn:a"],
        "images": [],
        "bytes": 0,
    }
    assert image_cache.json("remove", "fn:b")["images"] == [saved.id]
    assert image_cache.layers() == set()


def test_removing_keeps_shared_layers_and_pruning_keeps_loaded_images(image_cache, registry):
    one, two, local = image("one"), image("two"), Image([layer({"file": "local"})])
    references = [registry.push("prune:1", one), registry.push("prune:2", two)]
    image_cache.run("pull", *references)
    image_cache.load(local)
    rows = [line.split() for line in image_cache.run("list").stdout.splitlines()]
    assert [row[:2] for row in rows[:2]] == [["NAME", "ID"], [references[0], one.id[7:19]]]

    assert image_cache.json("remove", one.id[7:19]) == {
        "names": references[:1],
        "images": [one.id],
        "bytes": 4096,
    }
    assert BASE.diff_id in image_cache.layers()
    assert image_cache.json("prune")["images"] == [two.id]
    assert image_cache.layers() == {local.layers[0].diff_id}
    assert image_cache.json("prune", "--all")["images"] == [local.id]
    assert list(image_cache.path.glob("*/*")) == []


def test_a_full_cache_drops_the_longest_unused_image(image_cache, registry):
    image_cache.env["QFAAS_IMAGE_CACHE_SIZE"] = "250k"
    a, b, c = (registry.push(f"full:{tag}", Image([layer({tag: bytes(100_000)})])) for tag in "abc")
    image_cache.run("pull", a, b, a)
    image_cache.run("pull", c)
    assert names(image_cache) == [a, c]


def test_a_folder_that_is_not_this_versions_cache_is_left_alone(image_cache):
    archive = image("x").write_archive(image_cache.folder / "a.tar", "fn:1")
    assert image_cache.json("list") == []
    assert not image_cache.path.exists()

    (image_cache.path / "images").mkdir(parents=True)
    (image_cache.path / "images" / "holiday.jpg").touch()
    assert "has other files in it" in image_cache.refusal("load", archive)
    (image_cache.path / "format").write_text("2\n")
    assert "reads format 1" in image_cache.refusal("prune")
    assert (image_cache.path / "images" / "holiday.jpg").exists()
