"""Measures qfaas against its performance targets. `make bench` runs it."""
