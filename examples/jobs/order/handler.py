"""Takes an order for a badge, and answers with the job's id without waiting for the job."""

import qfaas


def handle(event, context):
    job = qfaas.enqueue("render", event.body, callback="notify", timeout=5)
    return {"statusCode": 202, "body": f"{job}\n"}
