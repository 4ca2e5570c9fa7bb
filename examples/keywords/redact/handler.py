"""Step 2: removes e-mail addresses, so that no later step sees them."""

import qfaas


def handle(event, context):
    text = " ".join(word for word in event.body.decode().split() if "@" not in word)
    # The gateway's URL, as a function written for OpenFaaS has it, works as well as a name.
    answer = qfaas.post("http://gateway.openfaas:8080/function/tokenize", data=text, timeout=10)
    return {"statusCode": answer.status_code, "body": answer.text, "headers": answer.headers}
