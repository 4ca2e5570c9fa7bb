"""The server that runs Python functions written for OpenFaaS's templates.

Every cold start pays for what this package imports, so it loads at first only modules that are
built into the interpreter. `typing`, `socket`, `re` and `json` each cost milliseconds.
"""
