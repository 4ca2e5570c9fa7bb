"""Turns {"items": {"tea": 2}} into a bill, in cents."""

import json

CENTS = {"tea": 450, "mug": 1200, "kettle": 6500}


def handle(event, context):
    items = json.loads(event.body).get("items")
    if not isinstance(items, dict) or not items:
        return {"statusCode": 400, "body": 'Order something, as in {"items": {"tea": 2}}.\n'}
    lines = []
    for item, count in items.items():
        if item not in CENTS or type(count) is not int or count < 1:
            return {"statusCode": 400, "body": f"Order whole numbers of: {', '.join(CENTS)}.\n"}
        lines.append({"item": item, "count": count, "cents": CENTS[item] * count})
    return {"body": {"lines": lines, "total": sum(line["cents"] for line in lines)}}
