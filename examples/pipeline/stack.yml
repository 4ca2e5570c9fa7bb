# A streaming pipeline: each step works on a line while the one before it is still reading the next.
#   qfaas up -f examples/pipeline/stack.yml
#   curl -N http://127.0.0.1:8080/chain/parse,failures,tally --data-binary @examples/pipeline/access.log
version: 1.0
provider:
  name: openfaas

functions:
  parse:
    fprocess: python3 -u parse.py
  failures:
    fprocess: node failures.mjs
  tally:
    fprocess: awk -f tally.awk

  # The same pipeline, called from a function with `chain`:
  #   curl http://127.0.0.1:8080/function/report -H 'Content-Type: text/plain' --data-binary @examples/pipeline/access.log
  report:
    lang: node22
    handler: ./report
