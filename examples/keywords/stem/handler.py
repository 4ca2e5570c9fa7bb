"""Step 5: cuts common English endings, so that "calls" and "calling" count as "call"."""

import json
import re

import qfaas

ENDING = re.compile(r"(?<=\w{3})(ing|ed|(?<!s)s)$")


def handle(event, context):
    answer = qfaas.post("rank", json=[ENDING.sub("", word) for word in json.loads(event.body)], timeout=10)
    return {"statusCode": answer.status_code, "body": answer.text, "headers": answer.headers}
