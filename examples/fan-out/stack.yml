# A fan-out: quotes asks four carriers, two at a time, and does without those that refuse.
#   qfaas up -f examples/fan-out/stack.yml
#   curl 'http://127.0.0.1:8080/function/quotes?kg=3'
version: 1.0
provider:
  name: openfaas

functions:
  quotes:
    lang: node22
    handler: ./quotes
  carrier:
    lang: python3-http
    handler: ./carrier
