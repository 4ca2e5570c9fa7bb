from .common.words import GREETING


def handle(event, context):
    return {"body": f"{GREETING} from Python"}
