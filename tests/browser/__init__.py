"""The dashboard, in a real browser. It is a package so that the browser ends with its last test."""
