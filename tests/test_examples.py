"""The examples, run as their stack files say. The keywords chain is in test_chain.py."""

from __future__ import annotations

import http.client
import shutil
from collections.abc import Callable
from contextlib import closing

import pytest

from harness import DEADLINE, ROOT, Launcher, Up, need
from job_fixtures import reaching

EXAMPLES = ROOT / "examples"
LOG = (EXAMPLES / "pipeline/access.log").read_bytes()


def example(name: str) -> Callable[..., Up]:
    @pytest.fixture(scope="module")
    def running(launch_shared: Launcher, own_names: dict[str, str]) -> Up:
        need("node")
        folder = shutil.copytree(EXAMPLES / name, launch_shared.folder / name)
        return launch_shared(folder / "stack.yml", env={**own_names, "QFAAS_DATA_DIR": str(folder / "data")})

    return running


shop, pipeline, fan_out, jobs = map(example, ("shop", "pipeline", "fan-out", "jobs"))


def test_checkout_prices_charges_and_gives_a_receipt(shop: Up) -> None:
    response = shop.call("checkout", "POST", json={"items": {"tea": 2, "mug": 1}, "card": "test-good"})
    assert response.text.splitlines() == [
        "2 x tea             9.00",
        "1 x mug            12.00",
        "Total              21.00",
        f"Charged by checkout.openfaas-fn, reference {response.headers['X-Call-Id']}",
    ]


@pytest.mark.parametrize(
    ("order", "status", "text"),
    [
        ({"items": {"mug": 1}, "card": "test-low"}, 402, "declined"),
        ({"items": {"yacht": 1}, "card": "test-good"}, 400, "tea, mug, kettle"),
        ({"items": {"tea": -1}, "card": "test-good"}, 400, "whole numbers"),
        (None, 400, "Order something"),
    ],
)
def test_checkout_passes_on_a_refusal(shop: Up, order: object, status: int, text: str) -> None:
    response = shop.call("checkout", "POST", json=order)
    assert response.status_code == status and text in response.text


def test_payment_is_private(shop: Up) -> None:
    response = shop.call("payment", "POST", json={"card": "test-good", "cents": 1})
    assert (response.status_code, response.headers["X-Qfaas-Error"]) == (403, "caller-not-allowed")


def test_the_pipeline_tallies_failures(pipeline: Up) -> None:
    response = pipeline.session.post(f"{pipeline.url}/chain/parse,failures,tally", LOG, timeout=DEADLINE)
    assert response.text == "2 x 502 /checkout\n1 x 500 /search\n"
    report = pipeline.call("report", "POST", data=LOG, headers={"Content-Type": "text/plain"})
    assert report.text == "2 x 502 /checkout\n1 x 404 /favicon.ico\n1 x 500 /search\n"


def test_the_pipeline_answers_before_its_input_has_ended(pipeline: Up) -> None:
    with closing(http.client.HTTPConnection(pipeline.addresses["http"], timeout=DEADLINE)) as connection:
        connection.putrequest("POST", "/chain/parse,failures")
        connection.putheader("Transfer-Encoding", "chunked")
        connection.endheaders(b"%x\r\n%s\r\n" % (len(LOG), LOG))
        assert connection.getresponse().readline() == b"502 /checkout\n"


def test_the_fan_out_sorts_offers_and_does_without_refusals(fan_out: Up) -> None:
    light, heavy = (fan_out.call(f"quotes?kg={kg}").json() for kg in (3, 10))
    assert [offer["carrier"] for offer in light["offers"]] == ["bike", "road", "rail", "air"]
    assert [offer["cents"] for offer in heavy["offers"]] == [1100, 1400, 5500]
    assert heavy["refusals"] == ["carrier/bike failed with 422: parcels weigh up to 5 kg"]


def test_a_job_is_retried_and_its_answer_posted(jobs: Up) -> None:
    status = reaching(jobs, jobs.call("order", "POST", data="Ada").text.strip(), "callback", "delivered")
    assert (status["state"], status["attempts"]) == ("succeeded", 2)
    jobs.wait_output("ended with 200: [ Ada ], made at attempt 2")


def test_a_job_that_cannot_be_done_is_a_dead_letter(jobs: Up) -> None:
    status = reaching(jobs, jobs.call("order", "POST").text.strip(), "callback", "delivered")
    assert (status["state"], status["attempts"]) == ("dead", 1)
    jobs.wait_output("ended with 400: A badge needs a name.")
