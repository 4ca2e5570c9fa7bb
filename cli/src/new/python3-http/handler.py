def handle(event, context):
    # The event has: body (bytes), headers, method, path and query.
    # To call another function: import qfaas, then qfaas.post("its-name", json={...}).
    name = event.body.decode(errors="replace").strip() or "world"
    return {"statusCode": 200, "body": {"message": f"Hello, {name}!"}}
