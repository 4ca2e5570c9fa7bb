# qfaas up -f examples/stack.yml
version: 1.0
provider:
  name: openfaas

functions:
  # A chain that finds the keywords of a web page. Each step calls the next with `import qfaas`:
  #   curl http://127.0.0.1:8080/function/extract --data-binary @examples/keywords/page.html
  extract:
    lang: python3-http
    handler: ./keywords/extract
  redact:
    lang: python3-http
    handler: ./keywords/redact
  tokenize:
    lang: python3-http
    handler: ./keywords/tokenize
  sift:
    lang: python3-http
    handler: ./keywords/sift
  stem:
    lang: python3-http
    handler: ./keywords/stem
  rank:
    lang: python3-http
    handler: ./keywords/rank
    environment:
      TOP: 5

  # Any command is a function: the request's body is its input, and its output is the answer.
  #   curl http://127.0.0.1:8080/function/wordcount -d 'one two three'
  wordcount:
    fprocess: wc -w
