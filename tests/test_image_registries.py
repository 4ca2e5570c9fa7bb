"""Logins, and registries that are slow, broken or lying. The servers here are mocks."""

import base64
import os
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import DEADLINE, eventually, write_files
from image_builder import Image, layer
from image_fixtures import as_registry

SMALL, LARGE = layer({"small": "x"}), layer({"large": os.urandom(400_000)})
IMAGE = Image([SMALL, LARGE])
LOGIN = base64.b64encode(b"ann:pass:word").decode()


@pytest.fixture
def registry_with(mock_server):
    """A registry whose answers for the large layer come from `answer`. Gives it, and the reference."""

    def start(answer):
        server = mock_server(lambda it: answer(it) if LARGE.digest in it.path else as_registry(IMAGE, it))
        return server, f"{server.address}/fn:1"

    return start


@pytest.fixture
def token_registry(mock_server):
    """Each token is good for two requests, so it expires in the middle of a pull."""
    uses = {}

    def grant(exchange):
        asked = parse_qs(exchange.body.decode() or urlsplit(exchange.path).query)
        known = exchange.headers["Authorization"] == f"Basic {LOGIN}" or asked.get("refresh_token") == ["a&b"]
        if not known or (asked["scope"], asked["service"]) != (["repository:team/fn:pull"], ["mock"]):
            return exchange.reply(401)
        token = f"token{len(uses)}"
        uses[token] = 0
        exchange.reply(200, {"access_token" if exchange.body else "token": token})

    def answer(exchange):
        token = exchange.headers.get("Authorization", "").removeprefix("Bearer ")
        if uses.get(token, 2) >= 2:
            challenge = f'Bearer realm="{tokens.url}/token",service="mock"'
            return exchange.reply(401, headers={"WWW-Authenticate": challenge})
        uses[token] += 1
        as_registry(IMAGE, exchange)

    tokens = mock_server(grant)
    return mock_server(answer).address


@pytest.mark.parametrize(
    "entry", [{"auth": LOGIN}, {"username": "ann", "password": "pass:word"}, {"identitytoken": "a&b"}]
)
def test_a_login_in_dockers_configuration_buys_tokens(image_cache, token_registry, entry):
    image_cache.write_docker_config(auths={f"https://{token_registry}": entry})
    assert image_cache.pull(f"{token_registry}/team/fn")["id"] == IMAGE.id


def test_a_missing_or_wrong_login_says_where_it_was_looked_for(image_cache, token_registry):
    reference = f"{token_registry}/team/fn"
    image_cache.write_docker_config(auths={"another.example": {"auth": LOGIN}}, credsStore="absent")
    message = image_cache.refusal("pull", reference, status=4)
    assert "docker-credential-absent failed" in message
    assert f"docker login {token_registry}" in message

    image_cache.write_docker_config(auths={token_registry: {"username": "ann", "password": "hunter2"}})
    message = image_cache.refusal("pull", reference, status=4)
    assert f"the login from {image_cache.folder}/config.json" in message
    assert "hunter2" not in message


def test_a_credential_helper_is_asked(image_cache, token_registry, tmp_path):
    helper = f"""
        #!/bin/sh
        [ "$1 $(cat)" = "get {token_registry}" ] && echo '{{"Username": "ann", "Secret": "pass:word"}}'
    """
    write_files(tmp_path, {"bin/docker-credential-mock": helper})
    image_cache.env["PATH"] += f":{tmp_path}/bin"
    image_cache.write_docker_config(credHelpers={token_registry: "mock"}, credsStore="absent")
    assert image_cache.pull(f"{token_registry}/team/fn")["id"] == IMAGE.id


def test_basic_auth_does_not_follow_a_redirect_to_storage(image_cache, mock_server):
    def answer(exchange):
        if exchange.headers["Authorization"] != f"Basic {LOGIN}":
            exchange.reply(401, headers={"WWW-Authenticate": 'Basic realm="mock"'})
        elif "/blobs/" in exchange.path:
            exchange.reply(307, headers={"Location": storage.url + exchange.path})
        else:
            as_registry(IMAGE, exchange)

    storage, server = mock_server(lambda it: as_registry(IMAGE, it)), mock_server(answer)
    image_cache.write_docker_config(auths={server.address: {"auth": LOGIN}})
    assert image_cache.pull(f"{server.address}/fn")["id"] == IMAGE.id
    assert [headers["Authorization"] for _, _, headers in storage.seen] == [None] * 3


def test_layers_download_at_the_same_time(image_cache, mock_server):
    both = threading.Barrier(2, timeout=DEADLINE)

    def answer(exchange):
        if SMALL.digest in exchange.path or LARGE.digest in exchange.path:
            both.wait()
        as_registry(IMAGE, exchange)

    assert image_cache.pull(f"{mock_server(answer).address}/fn")["id"] == IMAGE.id


def test_a_download_that_keeps_breaking_off_goes_on_from_where_it_was(image_cache, registry_with):
    def answer(exchange):
        start = int(exchange.headers.get("Range", "bytes=0-")[6:-1])
        exchange.reply(206 if start else 200, LARGE.blob[start:], cut=100_000)

    server, reference = registry_with(answer)
    assert image_cache.pull(reference)["id"] == IMAGE.id
    ranges = [headers["Range"] for _, path, headers in server.seen if LARGE.digest in path]
    assert ranges == [None, *(f"bytes={part}00000-" for part in (1, 2, 3, 4))]


@pytest.mark.parametrize(
    ("answer", "status", "reason"),
    [
        (lambda it: it.reply(200, LARGE.blob, cut=1000), 3, "the connection to"),
        (lambda it: it.reply(200, LARGE.blob[:1000]), 3, "ended after 1000 of"),
        (lambda it: it.reply(200, LARGE.blob[::-1]), 1, "the content is damaged"),
        (lambda it: it.reply(200, LARGE.blob * 2), 1, "sends more than"),
        (lambda it: it.reply(503, {"errors": [{"code": "X", "message": "\x1b[2Jdown"}]}), 3, "( [2Jdown)"),
    ],
    ids=["cut", "short", "corrupt", "long", "down"],
)
def test_a_bad_download_leaves_no_layer(image_cache, registry_with, answer, status, reason):
    assert reason in image_cache.refusal("pull", registry_with(answer)[1], status=status)
    assert LARGE.diff_id not in image_cache.layers()
    assert image_cache.json("list") == []


def test_a_pull_is_safe_from_pruning_and_leaves_no_half_layer_when_killed(
    image_cache, registry_with, request
):
    released = threading.Event()
    request.addfinalizer(released.set)

    def stall(exchange):
        exchange.reply(200, LARGE.blob, cut=1000)
        released.wait(170)

    _, reference = registry_with(stall)
    with image_cache.start("pull", reference) as pull:
        request.addfinalizer(pull.kill)
        eventually(lambda: SMALL.diff_id in image_cache.layers(), "the first layer")
        assert image_cache.json("prune", "--all")["images"] == []
        pull.kill()
    assert image_cache.layers() == {SMALL.diff_id}
    assert "--image-pull-timeout" in image_cache.refusal(
        "pull", reference, "--image-pull-timeout=1s", status=3
    )

    server, reference = registry_with(lambda it: as_registry(IMAGE, it))
    assert image_cache.pull(reference)["id"] == IMAGE.id
    assert not [path for _, path, _ in server.seen if SMALL.digest in path]


def test_a_kill_while_unpacking_leaves_no_half_layer(image_cache, tmp_path):
    many = layer({f"files/{number}": "" for number in range(5000)})
    archive = Image([many]).write_archive(tmp_path / "many.tar", "many:1")
    draft = image_cache.path / "work" / many.diff_id[7:] / "draft/root/files/0"
    with image_cache.start("load", archive) as load:
        eventually(lambda: draft.exists() or load.poll() is not None, "the first file")
        load.kill()
    # On a busy machine the kill may come too late, and then the layer is whole.
    assert [len(os.listdir(files)) for files in image_cache.path.glob("layers/*/root/files")] in ([], [5000])
    assert len(os.listdir(image_cache.json("load", archive)[0]["layers"][0] + "/files")) == 5000


def test_what_a_registry_says_is_checked_and_bounded(image_cache, mock_server):
    def refusal(answer, version=":1"):
        return image_cache.refusal("pull", f"{mock_server(answer).address}/fn{version}")

    def wrong_config(it):
        it.reply(200, Image([SMALL]).config) if IMAGE.id in it.path else as_registry(IMAGE, it)

    def odd_token(it):
        challenge = {"WWW-Authenticate": f'Bearer realm="{it.server.url}/token"'}
        it.reply(200, {"token": "a\nb"}) if it.path.startswith("/token") else it.reply(401, headers=challenge)

    assert "damaged" in refusal(lambda it: as_registry(IMAGE, it), "@" + Image([SMALL]).digest)
    assert "damaged" in refusal(wrong_config)
    assert "can't be sent in a header" in refusal(odd_token)
    assert "more than 8388608 bytes" in refusal(lambda it: it.reply(200, bytes(9 << 20)))
    assert "schema version 2" in refusal(lambda it: it.reply(200, {"schemaVersion": 1}))
    sneaking = IMAGE.manifest.replace(SMALL.digest.encode(), b"sha256:../../etc")
    assert "not a digest" in refusal(lambda it: it.reply(200, sneaking))
