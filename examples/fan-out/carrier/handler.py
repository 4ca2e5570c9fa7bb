"""Stands in for the carrier that the path names, and is as slow as a real one."""

import json
import time

# The base price, the price of a kilogram, and the most kilograms.
TARIFFS = {"/air": (1500, 400, 30), "/bike": (300, 50, 5), "/rail": (900, 20, 500), "/road": (500, 90, 200)}


def handle(event, context):
    if event.path not in TARIFFS:
        return {"statusCode": 404, "body": f"the carriers are {', '.join(TARIFFS)}"}
    base, per_kg, most = TARIFFS[event.path]
    kg = json.loads(event.body)["kg"] or 0
    time.sleep(0.1)
    if not 0 < kg <= most:
        return {"statusCode": 422, "body": f"parcels weigh up to {most} kg"}
    return {"body": {"carrier": event.path[1:], "cents": round(base + per_kg * kg)}}
