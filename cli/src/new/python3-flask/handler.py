def handle(req):
    # req is the request's body. For its headers and query: from flask import request.
    # To call another function: import qfaas, then qfaas.post("its-name", json={...}).
    name = req.strip() or "world"
    return {"message": f"Hello, {name}!"}, 200
