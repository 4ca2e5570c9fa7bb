"""Step 4: drops the words that every text has."""

import json

import qfaas

from .common_words import COMMON_WORDS


def handle(event, context):
    words = [word for word in json.loads(event.body) if len(word) > 2 and word not in COMMON_WORDS]
    answer = qfaas.post("stem", json=words, timeout=10)
    return {"statusCode": answer.status_code, "body": answer.text, "headers": answer.headers}
