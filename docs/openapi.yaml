openapi: 3.1.0
info:
  title: qfaas gateway API
  version: 0.1.0
  license: {name: Apache-2.0, identifier: Apache-2.0}
  description: |
    The OpenFaaS management API as qfaas serves it. api.md explains its behaviour.

    In a request's JSON, field names match in any case, `null` and `""` mean absent, and unknown fields are
    ignored. Calls to functions (`/function/NAME/...`, any method, no password) pass through unchanged, and
    are not described here.
servers:
  - url: http://127.0.0.1:8080
security:
  - basicAuth: []

paths:
  /system/functions:
    parameters:
      - $ref: "#/components/parameters/namespace"
    get:
      operationId: listFunctions
      summary: List a namespace's functions
      responses:
        "200":
          description: Their statuses, by name.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/FunctionStatus"}}
        "400": &bad {$ref: "#/components/responses/BadRequest"}
        "401": &unauthorized {$ref: "#/components/responses/Unauthorized"}
        "403": &forbidden {$ref: "#/components/responses/Forbidden"}
        5XX: &failed {$ref: "#/components/responses/ProviderFailed"}
    post:
      operationId: deployFunction
      summary: Deploy a new function
      requestBody: &deployment
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/FunctionDeployment"}
            example: {service: upper, envProcess: tr a-z A-Z, labels: {com.openfaas.scale.min: "2"}}
      responses:
        "202": &stored {$ref: "#/components/responses/Stored"}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "409": &conflict {$ref: "#/components/responses/Conflict"}
        "413": &large {$ref: "#/components/responses/TooLarge"}
        5XX: *failed
    put:
      operationId: updateFunction
      summary: Replace a function's whole definition
      description: The previous revision serves until the new one is ready.
      requestBody: *deployment
      responses: &changed
        "202": *stored
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": &missing {$ref: "#/components/responses/NotFound"}
        "413": *large
        5XX: *failed
    delete:
      operationId: deleteFunction
      summary: Delete a function
      description: Its open calls are answered first.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [functionName]
              properties:
                functionName: {$ref: "#/components/schemas/FunctionReference"}
                namespace: {$ref: "#/components/schemas/OptionalName"}
            example: {functionName: retired}
      responses: *changed

  /system/function/{name}:
    get:
      operationId: getFunction
      summary: One function's status
      parameters:
        - $ref: "#/components/parameters/function"
        - $ref: "#/components/parameters/namespace"
      responses:
        "200":
          description: Its status.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FunctionStatus"}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": *missing
        5XX: *failed

  /system/scale-function/{name}:
    post:
      operationId: scaleFunction
      summary: Set a function's replicas
      description: At zero, the next call wakes the function.
      parameters:
        - $ref: "#/components/parameters/function"
        - $ref: "#/components/parameters/namespace"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [replicas]
              properties:
                replicas: {type: integer, minimum: 0, maximum: 4294967295}
                serviceName: {type: [string, "null"], description: "If present, the function of the path."}
                namespace: {$ref: "#/components/schemas/OptionalName"}
            example: {serviceName: upper, replicas: 3}
      responses: *changed

  /system/secrets:
    parameters:
      - $ref: "#/components/parameters/namespace"
    get:
      operationId: listSecrets
      summary: List a namespace's secrets, without their values
      responses:
        "200":
          description: Their names, in order.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [name, namespace]
                  additionalProperties: false
                  properties:
                    name: {$ref: "#/components/schemas/SecretName"}
                    namespace: {$ref: "#/components/schemas/Name"}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        5XX: *failed
    post:
      operationId: createSecret
      summary: Create a secret
      requestBody: &secret
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Secret"}
            example: {name: api-key, rawValue: AP8gCg==}
      responses: &created
        "202": *stored
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "409": *conflict
        "413": *large
        5XX: *failed
    put:
      operationId: updateSecret
      summary: Replace a secret's value
      description: Running functions see it before the answer is sent. Nothing restarts.
      requestBody: *secret
      responses: *changed
    delete:
      operationId: deleteSecret
      summary: Delete a secret, and the copies that functions have
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {$ref: "#/components/schemas/SecretName"}
                namespace: {$ref: "#/components/schemas/OptionalName"}
            example: {name: retired}
      responses: *changed

  /system/namespaces:
    get:
      operationId: listNamespaces
      summary: List the namespaces
      responses:
        "200":
          description: The default one, those that were created, and those that hold a function or a secret.
          content:
            application/json:
              schema: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Name"}}
        "401": *unauthorized
        "403": *forbidden
        5XX: *failed

  /system/namespace/:
    post:
      operationId: createNamespace
      summary: Create a namespace
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/FunctionNamespace"}
            example: {name: staging, labels: {openfaas: "1"}}
      responses: *created

  /system/namespace/{name}:
    parameters:
      - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}, example: staging}
    get:
      operationId: getNamespace
      summary: One namespace
      responses:
        "200":
          description: Its labels and annotations.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/FunctionNamespace"}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": *missing
        5XX: *failed
    put:
      operationId: updateNamespace
      summary: Replace a namespace's labels and annotations
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                name: {$ref: "#/components/schemas/OptionalName", description: "If present, that of the path."}
                labels: {$ref: "#/components/schemas/TextMap"}
                annotations: {$ref: "#/components/schemas/TextMap"}
      responses: *changed
    delete:
      operationId: deleteNamespace
      summary: Delete an empty namespace
      responses:
        "202": *stored
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": *missing
        "409": *conflict
        5XX: *failed

  /system/logs:
    get:
      operationId: readLogs
      summary: Read or follow a function's log
      parameters:
        - name: name
          in: query
          required: true
          schema: {$ref: "#/components/schemas/FunctionReference"}
          example: upper
        - $ref: "#/components/parameters/namespace"
        - {name: instance, in: query, schema: {type: string}, description: Only this replica's lines.}
        - name: tail
          in: query
          description: Only so many of the last lines. Zero or less is no limit.
          schema: {type: integer, format: int64}
          allowEmptyValue: true
        - name: since
          in: query
          description: Only lines from this time on, in RFC 3339.
          schema: {type: string}
          example: "2026-01-31T12:00:00Z"
        - name: follow
          in: query
          description: "`true`, `t` or `1` goes on with new lines. Any other value is false."
          schema: {type: string}
      responses:
        "200":
          description: One JSON object a line, oldest first. The schema is that of one line.
          content:
            application/x-ndjson:
              schema: {$ref: "#/components/schemas/LogMessage"}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": *missing
        5XX: *failed

  /system/alert:
    post:
      operationId: receiveAlert
      summary: Scale by an Alertmanager webhook
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                alerts:
                  type: [array, "null"]
                  items: {$ref: "#/components/schemas/Alert"}
            example:
              alerts: [{status: firing, labels: {function_name: upper.openfaas-fn}}]
      responses:
        "200": {description: Each function that exists is scaled.}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "413": *large
        5XX: *failed

  /system/info:
    get:
      operationId: getInfo
      summary: The versions of gateway and provider
      responses:
        "200":
          description: A provider that does not answer is named `unavailable`.
          content:
            application/json:
              schema:
                type: object
                required: [provider, version, arch]
                additionalProperties: false
                properties:
                  provider:
                    type: object
                    required: [provider, orchestration, version]
                    additionalProperties: false
                    properties:
                      provider: {type: string}
                      orchestration: {type: string}
                      version: {$ref: "#/components/schemas/VersionInfo"}
                  version: {$ref: "#/components/schemas/VersionInfo"}
                  arch: {type: string}
        "401": *unauthorized
        "403": *forbidden

  /system/diagnosis:
    get:
      operationId: getDiagnosis
      summary: What the gateway measures of itself
      description: For `qfaas doctor`, and of no stable form. Each request probes up to 32 replicas by UDP.
      responses:
        "200":
          description: Its machine, its certificates, and the paths to its workers.
          content:
            application/json:
              schema:
                type: object
                required: [host, httpListener, transport, stockProvider, workers]
        "401": *unauthorized
        "403": *forbidden

  /system/machine:
    get:
      operationId: getMachine
      summary: What functions can have on the provider's machine
      description: For `qfaas doctor`, and of no stable form. On Kubernetes it names the handler's image and the RuntimeClasses.
      responses:
        "200":
          description: The outcome of trying the handler and each level of isolation.
          content:
            application/json:
              schema:
                type: object
                required: [version, handler, isolation]
        "401": *unauthorized
        "403": *forbidden
        5XX: *failed

  /system/telemetry:
    get:
      operationId: getTelemetry
      summary: Totals over all namespaces
      responses:
        "200":
          description: What qfaas's own provider answers. Others define their own.
          content:
            application/json:
              schema:
                type: object
                required: [namespaces, functions, functionsWithProblems, replicas, availableReplicas]
                additionalProperties: {type: integer, minimum: 0}
        "401": *unauthorized
        "403": *forbidden
        5XX: *failed

  /async-function/{name}:
    post:
      operationId: queueCall
      summary: Queue a call
      description: A path and a query may follow the name. async.md explains the behaviour.
      security: []
      parameters:
        - $ref: "#/components/parameters/function"
        - {name: X-Callback-Url, in: header, description: Gets the last answer., schema: {type: string}}
      requestBody:
        content: &bytes
          application/octet-stream: {}
      responses:
        "202":
          description: The call is stored.
          headers:
            X-Qfaas-Async-Id: {required: true, schema: {$ref: "#/components/schemas/AsyncId"}}
            X-Call-Id: {required: true, description: "The caller's, or else the same id.", schema: {type: string}}
            Location: {required: true, description: Where its status is., schema: {type: string}}
        4XX: &refused {$ref: "#/components/responses/Refused"}
        5XX: &noQueue {$ref: "#/components/responses/QueueFailed"}
    get:
      operationId: getOwnCall
      summary: A queued call's status, for whoever knows its id
      security: []
      parameters: &idAsName
        - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/AsyncId"}}
      responses:
        "200": &call
          description: The call.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/AsyncCall"}
        4XX: *refused
        5XX: *noQueue
    delete:
      operationId: cancelOwnCall
      summary: Cancel a queued, retrying or running call
      security: []
      parameters: *idAsName
      responses: {"202": *call, 4XX: *refused, 5XX: *noQueue}

  /system/async/queues:
    get:
      operationId: listQueues
      summary: The functions that have unfinished calls or dead letters
      responses:
        "200":
          description: Their counts, over all gateways that share the queue.
          content:
            application/json:
              schema:
                type: object
                required: [queues]
                properties:
                  queues: {type: array, items: {$ref: "#/components/schemas/QueueStatus"}}
        "401": *unauthorized
        "403": *forbidden
        5XX: *noQueue

  /system/async/calls:
    get:
      operationId: listCalls
      summary: List async calls, or with state=dead the dead letters
      parameters:
        - {name: function, in: query, schema: {$ref: "#/components/schemas/FunctionReference"}}
        - {name: namespace, in: query, description: "That of `function`, if it names none.", schema: {type: string}}
        - {name: state, in: query, schema: {$ref: "#/components/schemas/CallState"}}
        - {name: callId, in: query, description: An X-Call-Id., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
        - {name: after, in: query, description: The last page's `next`., schema: {type: string}}
      responses:
        "200":
          description: One page. It may be short or empty, and still have `next`.
          content:
            application/json:
              schema:
                type: object
                required: [calls]
                properties:
                  calls: {type: array, items: {$ref: "#/components/schemas/AsyncCall"}}
                  next: {type: string}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        5XX: *noQueue

  /system/async/calls/{id}:
    get:
      operationId: getCall
      summary: One call, with its request while that is kept
      parameters: &id
        - {name: id, in: path, required: true, schema: {$ref: "#/components/schemas/AsyncId"}}
      responses: {"200": *call, "401": *unauthorized, 4XX: *refused, 5XX: *noQueue}
    delete:
      operationId: deleteCall
      summary: Forget a call that has ended
      parameters: *id
      responses: {"204": {description: It is gone.}, "401": *unauthorized, 4XX: *refused, 5XX: *noQueue}

  /system/async/calls/{id}/body:
    get:
      operationId: getCallBody
      summary: The body of an unfinished or dead call
      parameters: *id
      responses:
        "200": {description: As it was sent., content: *bytes}
        "401": *unauthorized
        4XX: *refused
        5XX: *noQueue

  /system/async/calls/{id}/replay:
    post:
      operationId: replayCall
      summary: Queue a dead letter again
      parameters: *id
      responses: &callChanged {"202": *call, "401": *unauthorized, 4XX: *refused, 5XX: *noQueue}

  /system/async/calls/{id}/cancel:
    post:
      operationId: cancelCall
      summary: Cancel a queued, retrying or running call
      parameters: *id
      responses: *callChanged

  /healthz:
    get:
      operationId: getHealth
      summary: Whether gateway and provider answer
      security: []
      responses:
        "200":
          description: They do.
          content: &text
            text/plain:
              schema: {type: string}
        5XX: *failed

  /system/live:
    get:
      operationId: getLiveView
      summary: This gateway's last minutes, by function and by edge
      description: live-view.md explains the fields.
      parameters:
        - {name: window, in: query, description: In seconds., schema: {type: integer, minimum: 10, maximum: 300, default: 300}}
        - {name: series, in: query, schema: {type: boolean, default: true}}
      responses:
        "200":
          description: Functions and edges with no calls in the window are left out.
          content: {application/json: {schema: {$ref: "#/components/schemas/LiveView"}}}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden

  /system/live/calls:
    get:
      operationId: listRecentCalls
      summary: Recent, failed or slow calls
      parameters:
        - {name: show, in: query, schema: {enum: [recent, failed, slow], default: recent}}
        - {name: function, in: query, description: That of any hop., schema: {type: string}}
        - {name: callId, in: query, description: An X-Call-Id., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 500, default: 50}}
        - {name: hops, in: query, schema: {type: boolean, default: false}}
      responses:
        "200":
          description: The newest first, or the slowest.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/RecentCall"}}}}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden

  /system/live/calls/{id}:
    get:
      operationId: getRecentCall
      summary: One of them, with its hops
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200":
          description: Its hops are in the order of a waterfall.
          content: {application/json: {schema: {$ref: "#/components/schemas/RecentCall"}}}
        "401": *unauthorized
        "403": *forbidden
        "404": &gone {description: "It is not there, or no longer.", content: *text}

  /system/qlog:
    get:
      operationId: listQlog
      summary: The qlog recordings that run, and the files
      responses:
        "200":
          description: The oldest file comes first.
          content:
            application/json:
              schema:
                type: object
                required: [recordings, files]
                properties:
                  recordings: {type: array, items: {$ref: "#/components/schemas/QlogRecording"}}
                  files:
                    type: array
                    items: {type: object, required: [name, bytes], properties: {name: {type: string}, bytes: {type: integer}}}
        "401": *unauthorized
        "403": *forbidden

  /system/qlog/functions/{name}:
    parameters:
      - $ref: "#/components/parameters/function"
    put:
      operationId: startQlog
      summary: Record a function's QUIC connections, or set a new end
      parameters:
        - {name: seconds, in: query, schema: {type: integer, minimum: 1, maximum: 86400, default: 600}}
      responses:
        "200":
          description: It begins with the function's next call.
          content: {application/json: {schema: {$ref: "#/components/schemas/QlogRecording"}}}
        "400": *bad
        "401": *unauthorized
        "403": *forbidden
        "404": *gone
        "409": {description: The folder for qlog cannot be written to., content: *text}
    delete:
      operationId: stopQlog
      summary: End its recording, if there is one
      responses: {"204": {description: The files stay.}, "401": *unauthorized, "403": *forbidden, "404": *gone}

  /system/qlog/files/{name}:
    get:
      operationId: getQlogFile
      summary: One connection's trace
      parameters:
        - {name: name, in: path, required: true, schema: {type: string}, example: 20310131T120000Z_000001_upper.openfaas-fn_to-worker.sqlog}
      responses:
        "200": {description: Its whole records so far., content: {application/qlog+json-seq: {}}}
        "401": *unauthorized
        "403": *forbidden
        "404": *gone

components:
  securitySchemes:
    basicAuth: {type: http, scheme: basic}

  parameters:
    namespace:
      name: namespace
      in: query
      description: The default is `openfaas-fn`. If the body or the name gives one too, they must agree.
      schema: {type: string, pattern: &optionalName "^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$"}
    function:
      name: name
      in: path
      required: true
      schema: {$ref: "#/components/schemas/FunctionReference"}
      example: upper

  responses:
    Stored:
      description: The change is on the disk. The body is empty, or has warnings in plain text.
    BadRequest:
      description: Nothing was changed. The text names the field.
      headers: &coded
        X-Qfaas-Error:
          description: A stable code for programs.
          required: true
          schema: {type: string}
      content: *text
    Unauthorized:
      description: The user or password is missing or wrong.
      headers:
        WWW-Authenticate: {required: true, schema: {type: string}}
      content: *text
    Forbidden: {description: The request may have come from a web page., headers: *coded, content: *text}
    NotFound: {description: "No such function, secret or namespace.", headers: *coded, content: *text}
    Conflict: {description: "The name is taken, or the namespace is in use.", headers: *coded, content: *text}
    TooLarge: {description: "A body passes 8 MiB, or a secret 1 MiB.", headers: *coded, content: *text}
    ProviderFailed: {description: "The provider has failed, or is away.", headers: *coded, content: *text}
    Refused: {description: async.md lists the codes., headers: *coded, content: *text}
    QueueFailed: {description: "The queue is full, or away.", headers: *coded, content: *text}

  schemas:
    Name: {type: string, pattern: "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"}
    OptionalName: {type: [string, "null"], pattern: *optionalName}
    FunctionReference:
      description: "`name` or `name.namespace`."
      type: string
      pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$'
    SecretName: {type: string, pattern: "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,252}$"}
    TextMap:
      type: [object, "null"]
      additionalProperties: {type: [string, "null"]}
    TextList:
      type: [array, "null"]
      items: {type: [string, "null"]}
    Quantity:
      description: In Kubernetes's notation, such as `128Mi` or `100m`.
      type: [string, "null"]
      pattern: '^(\+?([0-9]+\.?[0-9]*|\.[0-9]+)([numkMGTPE]|[KMGTPE]i|[eE][+-]?[0-9]+)?)?$'
    Resources:
      type: [object, "null"]
      properties:
        memory: &quantity {$ref: "#/components/schemas/Quantity"}
        cpu: *quantity
        nvidia.com/gpu: *quantity
        amd.com/gpu: *quantity
        intel.com/gpu: *quantity

    FunctionSpec:
      description: What a deployment sets, and a status gives back as it was written.
      type: object
      properties:
        namespace: {$ref: "#/components/schemas/OptionalName"}
        image: {type: [string, "null"], description: "Absent or `none` for a command on the host."}
        envProcess: {type: [string, "null"], description: "The command, `fprocess`."}
        envVars: {$ref: "#/components/schemas/TextMap"}
        secrets:
          description: Each must exist in the namespace.
          type: [array, "null"]
          items: {oneOf: [{$ref: "#/components/schemas/SecretName"}, {type: "null"}]}
        labels: {$ref: "#/components/schemas/TextMap"}
        annotations: {$ref: "#/components/schemas/TextMap"}
        constraints: {$ref: "#/components/schemas/TextList"}
        limits: {$ref: "#/components/schemas/Resources"}
        requests: {$ref: "#/components/schemas/Resources"}
        readOnlyRootFilesystem: {type: [boolean, "null"]}
    FunctionDeployment:
      description: It needs an image, a command, or both.
      allOf:
        - $ref: "#/components/schemas/FunctionSpec"
        - type: object
          required: [service]
          properties:
            service: {$ref: "#/components/schemas/Name"}
          anyOf:
            - {required: [image], properties: {image: &given {type: string, minLength: 1}}}
            - {required: [envProcess], properties: {envProcess: *given}}
            - required: [envVars]
              properties:
                envVars: {type: object, anyOf: [{required: [fprocess]}, {required: [function_process]}]}
    FunctionStatus:
      description: A count of zero is left out.
      allOf:
        - $ref: "#/components/schemas/FunctionSpec"
        - type: object
          required: [name, namespace, image, labels, annotations, createdAt]
          properties:
            name: {$ref: "#/components/schemas/Name"}
            replicas: {type: integer, minimum: 1, description: How many are wanted.}
            availableReplicas: {type: integer, minimum: 1, description: How many take calls.}
            invocationCount: {type: number, minimum: 1, description: Calls ended since the gateway started.}
            createdAt: {type: string, format: date-time}
            condition: {enum: [ready, starting, idle, failing, updating, update-failed]}
            problem: {type: string, description: "Why it or its update does not start, with its last log lines. Otherwise a pull's progress, or a recent kill for memory."}
            scaling:
              type: object
              description: Why it has this many replicas.
              required: [reason, message]
              properties:
                reason: {enum: [fixed, minimum, manual, load, burst, max-inflight, maximum, window, external, idle]}
                message: {type: string}
                type: {enum: [rps, capacity, cpu, queue]}
                target: {type: integer, minimum: 1}
                load: {type: number, minimum: 0, description: "On all gateways, in the type's unit."}
                spares: {type: integer, minimum: 1, description: Workers that are ready and take no new calls.}
            isolation:
              enum: [process, sandbox, container, gvisor, kata, kata-firecracker]
              description: The level of its latest revision. Absent if it has none, as when its label is refused.
            attestation:
              type: object
              description: What a gateway last accepted of its newest confidential worker. Digests are in hex.
              required: [simulated, product, measurement, hostData, chipId, verifiedAt, expiresAt]
              properties:
                simulated: {type: boolean}
                product: {type: string}
                measurement: {type: string}
                hostData: {type: string}
                chipId: {type: string}
                verifiedAt: {type: string, format: date-time}
                expiresAt: {type: string, format: date-time}

    Secret:
      type: object
      required: [name]
      properties:
        name: {$ref: "#/components/schemas/SecretName"}
        namespace: {$ref: "#/components/schemas/OptionalName"}
        value: {type: [string, "null"], writeOnly: true}
        rawValue:
          description: Any bytes, in base64. Unless it is empty, it wins over `value`.
          type: [string, "null"]
          contentEncoding: base64
          writeOnly: true
    FunctionNamespace:
      type: object
      required: [name]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        labels: {$ref: "#/components/schemas/TextMap"}
        annotations: {$ref: "#/components/schemas/TextMap"}
    Alert:
      type: [object, "null"]
      properties:
        status: {type: [string, "null"], description: "`firing` scales up, and any other back."}
        labels:
          type: [object, "null"]
          properties:
            function_name: {type: [string, "null"], description: "`name` or `name.namespace`."}
    LogMessage:
      type: object
      required: [name, namespace, instance, timestamp, text]
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name"}
        namespace: {$ref: "#/components/schemas/Name"}
        instance: {type: string, description: "The replica, or `qfaas` for the platform's own remarks."}
        timestamp: {type: string, format: date-time}
        text: {type: string, description: Without its line break.}
    AsyncId: {type: string, format: uuid}
    CallState: {type: string, enum: [queued, running, retrying, succeeded, dead, cancelled]}
    AsyncCall:
      type: object
      required: [id, callId, function, state, attempts, bodyBytes, acceptedAt]
      additionalProperties: false
      properties:
        id: {$ref: "#/components/schemas/AsyncId"}
        callId: {type: string, description: The first 256 bytes of its X-Call-Id.}
        function: {$ref: "#/components/schemas/FunctionReference"}
        state: {$ref: "#/components/schemas/CallState"}
        attempts: {type: integer, minimum: 0}
        bodyBytes: {type: integer, minimum: 0}
        acceptedAt: {type: string, format: date-time}
        nextAttemptAt: {type: string, format: date-time}
        finishedAt: {type: string, format: date-time}
        lastStatus: {type: integer}
        lastError: {type: string, description: The last answer's X-Qfaas-Error.}
        callback: {type: string, enum: [pending, delivered, failed]}
        request:
          type: object
          required: [path, headers]
          properties:
            path: {type: string}
            headers: {type: object, additionalProperties: {type: array, items: {type: string}}}
    QueueStatus:
      type: object
      required: [function, queue, pending, running, dead, oldestSeconds]
      properties:
        function: {$ref: "#/components/schemas/FunctionReference"}
        queue: {type: string}
        pending: {type: integer, minimum: 0, description: Queued and retrying.}
        running: {type: integer, minimum: 0}
        dead: {type: integer, minimum: 0}
        oldestSeconds: {type: number, minimum: 0, description: How long the first in line has been due.}
    Traffic:
      type: object
      required: [calls, errors, rate, latencyMs]
      properties:
        calls: &tally {type: integer, minimum: 0}
        errors: *tally
        rate: {type: number, minimum: 0, description: Calls a second.}
        latencyMs:
          type: [object, "null"]
          required: [p50, p90, p99]
          additionalProperties: &millis {type: number, minimum: 0}
        series:
          description: A point for each step, oldest first.
          type: object
          required: [calls, errors, p99Ms]
          properties:
            calls: {type: array, items: *tally}
            errors: {type: array, items: *tally}
            p99Ms: {type: array, items: {type: [number, "null"]}}
    LiveView:
      type: object
      required: [time, since, windowSeconds, stepSeconds, total, functions, edges, transports, links, savings]
      properties:
        time: &moment {type: string, format: date-time}
        since: *moment
        windowSeconds: {type: number, description: The time that is really covered.}
        stepSeconds: *tally
        total: &traffic {$ref: "#/components/schemas/Traffic"}
        functions:
          type: array
          items:
            allOf: [*traffic]
            required: [function, transports]
            properties:
              function: {type: string}
              transports: &tallies {type: object, additionalProperties: *tally}
        edges:
          type: array
          items:
            allOf: [*traffic]
            required: [from, to, kind]
            properties:
              from: &hopFrom {type: [string, "null"], description: Null is outside.}
              to: {type: string}
              kind: &hopKind {enum: [call, step, async]}
        transports: *tallies
        links:
          type: object
          required: [handshakes, zeroRttRefusals, replaysStopped, fallbacks, onFallback, packetsSent, packetsLost, roundTripMs]
          properties:
            handshakes: *tallies
            zeroRttRefusals: *tallies
            replaysStopped: *tallies
            roundTripMs: {type: [number, "null"], description: The mean.}
          additionalProperties: *tally
        savings:
          type: object
          required: [estimate, baseline, connections, roundTrips, ms]
          properties: {estimate: {const: true}, baseline: {type: string}, connections: *tally, roundTrips: *tally, ms: *millis}
    Hop:
      type: object
      required: [function, from, kind, status, error, durationMs]
      properties:
        function: {type: string}
        from: *hopFrom
        kind: *hopKind
        status: {type: integer}
        error: {type: [string, "null"], description: The answer's X-Qfaas-Error.}
        durationMs: *millis
    RecentCall:
      allOf: [&hop {$ref: "#/components/schemas/Hop"}]
      required: [id, callId, time, failed, hopCount, hopsLeftOut]
      properties:
        id: {type: string}
        callId: {type: string}
        time: *moment
        failed: {type: boolean, description: Whether any hop did.}
        hopCount: *tally
        hopsLeftOut: *tally
        hops:
          type: array
          items:
            allOf: [*hop]
            required: [parent, depth, startMs, waitMs, transport, coldStart]
            properties:
              parent: {type: [integer, "null"], description: An index into hops.}
              depth: *tally
              startMs: *millis
              waitMs: *millis
              transport: {enum: [quic-0rtt, quic-handshake, quic-warm, tls, tcp, null]}
              coldStart: {type: boolean}
    QlogRecording:
      type: object
      required: [function, until]
      properties: {function: {type: string}, until: *moment}
    VersionInfo:
      type: object
      required: [sha, release]
      properties:
        sha: {type: string}
        release: {type: string}
        commit_message: {type: string}
