"""Step 6: answers with the most frequent words."""

import json
import os
from collections import Counter

TOP = int(os.environ.get("TOP", "5"))


def handle(event, context):
    counts = Counter(json.loads(event.body))
    return {"body": {"keywords": [{"word": word, "count": count} for word, count in counts.most_common(TOP)]}}
