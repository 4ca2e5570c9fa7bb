"""Step 3: splits text into lower-case words."""

import json
import re

import qfaas

WORD = re.compile(r"[^\W\d_]+")


def handle(event, context):
    words = WORD.findall(event.body.decode().lower())
    answer = qfaas.post("sift", data=json.dumps(words), timeout=10)
    return {"statusCode": answer.status_code, "body": answer.text, "headers": answer.headers}
