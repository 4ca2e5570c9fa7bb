"""Pipelines: `/chain/STEP,STEP`."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator
from urllib.parse import quote

import pytest
import requests

from chain_fixtures import chain, failure, step
from harness import DEADLINE, Launcher, Up, eventually, need


@pytest.fixture(scope="module", params=["quic", "tls", "tcp"])
def up(launch_shared: Launcher, request: pytest.FixtureRequest) -> Iterator[Up]:
    functions = {
        "a": step(),
        "single": step(max_inflight="1"),
        "cat": {"fprocess": "cat"},
        "upper": {"fprocess": "tr a-z A-Z"},
        "drip": {"fprocess": "sh -c 'echo first; sleep 611'"},
        "tail": {"fprocess": "sh -c 'cat; sleep 612'"},
        "mute": {"fprocess": "sh -c 'sleep 613'"},
        "cut": {"fprocess": "sh -c 'echo first; until [ -e $Http_Query ]; do sleep 0.02; done; exit 1'"},
    }
    for name in ("drip", "tail", "mute"):
        # Only a cancellation may end these.
        functions[name]["environment"] = {"exec_timeout": "0"}
    up = launch_shared(functions, env={"QFAAS_TRANSPORT": request.param})
    for stale in up.folder.glob("*.flag"):
        stale.unlink()
    yield up
    up.stop()


def sleepers(up: Up) -> list[str]:
    return [line for line in up.processes().values() if "sleep 61" in line]


def test_curl_can_run_one(up: Up) -> None:
    command = [
        need("curl"),
        "-sS",
        "--noproxy",
        "*",
        f"{up.url}/chain/cat,upper,cat.openfaas-fn",
        "-d",
        "tea",
    ]
    assert subprocess.run(command, capture_output=True, timeout=DEADLINE).stdout == b"TEA"


def test_the_first_step_gets_the_request_and_the_next_its_answer(up: Up) -> None:
    steps = ",".join(quote(text, safe="") for text in ["a/x%2Fy?q=1,2", "a/z?r=%26"])
    headers = {"Authorization": "key", "Accept-Encoding": "br", "baggage": "k=v", "X-Call-Id": "one"}
    response = chain(up, f"{steps}?more=3", "PUT", data="tea", headers=headers)
    second = response.json()
    first = json.loads(second["body"])
    assert (first["method"], first["target"], first["body"]) == ("PUT", "/x%2Fy?q=1,2&more=3", "tea")
    assert (second["method"], second["target"]) == ("POST", "/z?r=%26")
    assert second["headers"]["content-type"] == "application/x-seen+json"
    assert second["headers"]["content-length"] == str(len(second["body"]))
    assert [[seen["headers"].get(name.lower()) for name in headers] for seen in (first, second)] == [
        ["key", None, "k=v", "one"],
        [None, "br", "k=v", "one"],
    ]
    assert failure(response) == (200, None, None, None)


def test_an_empty_answer_is_an_empty_input(up: Up) -> None:
    assert chain(up, "a/status/204,a").json()["body"] == ""


def test_a_small_answer_frees_its_replica_for_the_next_step(up: Up) -> None:
    assert chain(up, "single,single,single").status_code == 200


def test_a_large_body_passes_whole(up: Up) -> None:
    data = os.urandom(8_000_000)
    assert chain(up, "cat,cat,a/status/204", data=data).status_code == 204
    command = [need("curl"), "-sS", "--noproxy", "*", f"{up.url}/chain/cat,cat,cat", "--data-binary", "@-"]
    assert subprocess.run(command, input=data, capture_output=True, timeout=DEADLINE).stdout == data


def test_it_streams_and_leaving_ends_every_step(up: Up) -> None:
    with chain(up, "drip,tail,tail", stream=True) as response:
        pieces = response.iter_content(6)
        assert next(pieces) == b"first\n"
        assert len([line for line in sleepers(up) if line.startswith("sh ")]) == 3
    eventually(lambda: not sleepers(up), "every step to end")


def test_leaving_before_any_answer_ends_every_step(up: Up) -> None:
    curl = subprocess.Popen([need("curl"), "-s", "--noproxy", "*", f"{up.url}/chain/drip,tail,mute"])
    try:
        eventually(lambda: "sleep 613" in sleepers(up), "the last step to start")
    finally:
        curl.kill()
        curl.wait()
    eventually(lambda: not sleepers(up), "every step to end")


@pytest.mark.parametrize("status", [302, 404, 500])
def test_a_failure_stops_it_and_comes_back_as_it_is(up: Up, status: int) -> None:
    response = chain(up, f"cat,a/status/{status},a/mark/after.flag", data="tea")
    assert failure(response) == (status, None, "2", "a.openfaas-fn")
    assert (response.text, response.headers["X-Own"]) == ("as asked", "kept")
    assert not (up.folder / "after.flag").exists()


def test_a_small_answer_that_breaks_off_starts_no_further_step(up: Up) -> None:
    response = chain(up, "a/short,a/mark/short.flag")
    # The cut may overtake the answer's headers.
    assert failure(response) in [
        (502, code, "1", "a.openfaas-fn") for code in ("step-broke-off", "may-have-run")
    ]
    assert not (up.folder / "short.flag").exists()


def test_a_stream_that_breaks_off_is_blamed_and_not_its_readers(up: Up) -> None:
    response = chain(up, "cut%3Freading.flag,cat,a/mark/reading.flag")
    assert failure(response) == (502, "step-broke-off", "1", "cut.openfaas-fn")
    assert "step 1, function cut.openfaas-fn" in response.text


def test_a_break_after_the_status_is_a_cut_and_the_log_names_the_step(up: Up) -> None:
    with chain(
        up, "cat,cut%3Flate.flag,cat", data="x", stream=True, headers={"X-Call-Id": "late"}
    ) as response:
        pieces = response.iter_content(6)
        assert next(pieces) == b"first\n"
        (up.folder / "late.flag").touch()
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            next(pieces)
    up.wait_output("the answer of the pipeline's step 2, function cut.openfaas-fn, broke off")
    up.wait_output('call_id="late"')


def test_a_wrong_pipeline_is_refused_before_anything_runs(up: Up) -> None:
    first = "a/mark/refused.flag"
    assert failure(chain(up, f"{first},cat,nobody")) == (404, "function-not-found", "3", "nobody.openfaas-fn")
    assert failure(chain(up, f"{first},No%0D%0Aname")) == (404, "function-not-found", "2", None)
    assert "Step 2" in chain(up, f"{first},,cat").text
    too_long = chain(up, first + ",a/status/200" * 32)
    assert (too_long.status_code, "at most 32 steps" in too_long.text) == (400, True)
    assert chain(up, f"{first},cat", "HEAD").status_code == 405
    assert not (up.folder / "refused.flag").exists()
    assert chain(up, first + ",a/status/200" * 31).status_code == 200
    assert (up.folder / "refused.flag").exists()


def test_a_function_can_run_one(up: Up) -> None:
    assert up.call("a/relay/chain/cat,upper", "POST", data="tea").text == "TEA"
