"""Makes a badge. It pretends that its printer is never ready at the first attempt."""

import qfaas

TEXT = {"Content-Type": "text/plain"}


def handle(event, context):
    name = event.body.decode(errors="replace").strip()
    if not name:
        # A 400 is not retried.
        return {"statusCode": 400, "body": "A badge needs a name.", "headers": TEXT}
    if qfaas.attempt() == 1:
        return {"statusCode": 500, "body": "The printer is warming up."}
    return {"body": f"[ {name} ], made at attempt {qfaas.attempt()}", "headers": TEXT}
