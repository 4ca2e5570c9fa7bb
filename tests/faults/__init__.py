"""Trials: the real binaries under chained load, with one fault each and one verdict for all."""
