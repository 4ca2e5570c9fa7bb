# A shop in Node and Python: checkout calls pricing, payment and receipt.
#   qfaas up -f examples/shop/stack.yml
#   curl http://127.0.0.1:8080/function/checkout --json '{"items": {"tea": 2, "mug": 1}, "card": "test-good"}'
version: 1.0
provider:
  name: openfaas

functions:
  checkout:
    lang: node22
    handler: ./checkout
  pricing:
    lang: python3-http
    handler: ./pricing
  # Private: any caller but checkout gets a 403.
  #   curl http://127.0.0.1:8080/function/payment
  payment:
    lang: python3-http
    handler: ./payment
    annotations:
      com.qfaas.callers: checkout
  receipt:
    lang: node22
    handler: ./receipt
