"""Pretends to charge a card. It checks no token: the gateway lets only checkout call it."""

import json

LIMIT_CENTS = {"test-good": 100_000, "test-low": 1000}


def handle(event, context):
    charge = json.loads(event.body)
    if charge["cents"] > LIMIT_CENTS.get(str(charge.get("card")), 0):
        return {"statusCode": 402, "body": "The card was declined.\n"}
    return {"body": {"reference": event.headers["X-Call-Id"], "charged_by": event.headers["X-Qfaas-Caller"]}}
