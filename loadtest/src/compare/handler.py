"""One function of a measured chain: the Python twin of the native one."""

from __future__ import annotations

import importlib
import os
from typing import Any

NEXT = os.environ.get("CHAIN_NEXT")
# Set where the chain is joined the usual way: by `requests`, through the gateway's HTTPS listener.
GATEWAY = os.environ.get("CHAIN_GATEWAY")

library = importlib.import_module("requests" if GATEWAY else "qfaas")
url = f"{GATEWAY}/function/{NEXT}" if GATEWAY else NEXT
options = {"verify": os.environ["CHAIN_CA_FILE"]} if GATEWAY else {}


def handle(event: Any, context: Any) -> dict[str, Any]:
    if NEXT is None:
        return {"body": event.body}
    answer = library.post(url, data=event.body, **options)
    if answer.status_code != 200:
        return {"statusCode": 502, "body": f"calling {NEXT}: {answer.status_code}: {answer.text}"}
    timing = answer.headers.get("Server-Timing", "").partition("to-gateway;")[2]
    to_gateway = "https" if GATEWAY else timing.partition('"')[2].partition('"')[0]
    hops = (to_gateway, answer.headers.get("X-Qfaas-Transport"), answer.headers.get("X-Chain-Route"))
    return {"body": answer.content, "headers": {"X-Chain-Route": ",".join(filter(None, hops))}}
