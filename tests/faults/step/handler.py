"""One step of the chain. It writes each of its runs in the ledger, and what became of its own call."""

import json
import os
import time

import qfaas

NAME, CALLEE = os.environ["STEP"], os.environ["CALLEE"]
LEDGER = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)


def note(kind, **fields):
    os.write(LEDGER, (json.dumps({"kind": kind, **fields}) + "\n").encode())


def handle(event, context):
    call, nap = event.query["id"], event.query["nap"]
    note("run", id=call, step=NAME, attempt=qfaas.attempt(), pid=os.getpid(), handler=os.getppid())
    body = event.body if not CALLEE else call_on(f"{call}>{os.urandom(4).hex()}", nap, event)
    time.sleep(float(nap))
    if body is None:
        return {"statusCode": 424, "body": "its callee failed"}
    return {"body": f"{NAME} {call}\n".encode() + body}


def call_on(call, nap, event):
    """Returns the callee's body, without the line that the callee put first."""
    started = time.monotonic()
    try:
        answer = qfaas.request(event.method, CALLEE, params={"id": call, "nap": nap}, data=event.body)
    except qfaas.exceptions.RequestException as error:
        is_cut = isinstance(error, qfaas.exceptions.ChunkedEncodingError)
        code = "cut" if is_cut else "may-have-run" if "may have run" in str(error) else "unreachable"
        note("end", id=call, code=code, text=repr(error), seconds=time.monotonic() - started)
        return None
    is_right = answer.content == f"{CALLEE} {call}\n".encode() + event.body
    code = answer.headers.get("X-Qfaas-Error", "right" if is_right else str(answer.status_code))
    text = answer.transport if is_right else repr(answer.content[:400])
    note("end", id=call, code=code, text=text, seconds=time.monotonic() - started)
    return event.body if is_right else None
