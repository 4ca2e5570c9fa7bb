# A queued job: order queues render, which fails once and is retried. Its answer is posted to notify.
#   qfaas up -f examples/jobs/stack.yml
#   id=$(curl -s http://127.0.0.1:8080/function/order -d Ada)
#   qfaas async status --wait $id
# An empty name fails for good, and leaves a dead letter:
#   curl http://127.0.0.1:8080/function/order -d ''
#   qfaas async dead
version: 1.0
provider:
  name: openfaas

functions:
  order:
    lang: python3-http
    handler: ./order
  render:
    lang: python3-http
    handler: ./render
    annotations:
      com.qfaas.callers: order
      com.openfaas.retry.attempts: "3"
      com.openfaas.retry.min_wait: 500ms
  notify:
    lang: node22
    handler: ./notify
