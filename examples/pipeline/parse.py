"""Step 1: turns each line of an access log into `STATUS PATH`."""

import re
import sys

for line in sys.stdin:
    if found := re.search(r'"[A-Z]+ ([^ ?]+)\S* HTTP/[\d.]+" (\d{3})', line):
        print(found[2], found[1])
