# docs/kubernetes.md explains these. values.schema.json refuses any that is unknown or malformed.

# `make images REGISTRY=…` pushes qfaas and qfaas-handler, and writes these three to target/images/values.json.
images:
  registry: ""
  # By default the chart's appVersion.
  tag: ""
  # By image name. With them, pushing a tag again changes nothing that runs until you upgrade.
  digests: {}
  pullPolicy: IfNotPresent
  # Names of Secrets, which must exist in this namespace and in each function namespace.
  pullSecrets: []

gateway:
  replicas: 2
  # Each has its own connection to every busy worker. Give one for each core that you request.
  threads: 2
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  # A stopping gateway serves on for this long, while the nodes take it out of its Services.
  # Empty is 5s, and behind Envoy envoy.discoverySeconds.
  shutdownDelay: ""
  # At least your longest call, and 30 s more. A gateway leaves as soon as its calls have ended.
  terminationGracePeriodSeconds: 330
  # Between gateways and functions: quic, which falls back to tls where UDP is blocked, or tls alone.
  transport: quic
  certificateLifetime: 24h
  logFormat: text
  # More variables: `NAME: value`, or `NAME: {secretKeyRef: …}` and the like. They replace the chart's own.
  env: {}
  volumes: []
  volumeMounts: []
  # gateway, nats and envoy each take these.
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# For every pod of the chart. Set it to null where the cluster picks the user.
runAsUser: 65532

functions:
  # Where a function goes whose name has no namespace.
  namespace: openfaas-fn
  moreNamespaces: []
  # Makes those that are missing. Uninstalling leaves them.
  createNamespaces: true
  # Serves every namespace that is labelled openfaas=1, and lets the API make more.
  # For that the gateways get their rights, which include reading Secrets, in the whole cluster.
  clusterWide: false
  imagePullPolicy: Always
  # The RuntimeClass for each of container, gvisor, kata, kata-firecracker and confidential.
  runtimeClasses: {}
  # Of the handler's container in each function pod. Empty is 10m and 16Mi, with a limit of 256Mi.
  handlerResources: {}

basicAuth:
  # Its keys are basic-auth-user and basic-auth-password. One that exists is used as it is.
  secret: basic-auth
  # Makes it if it is missing. Set false if you render with `helm template`, which can't see that it exists.
  create: true

authority:
  # A kubernetes.io/tls Secret with an authority of your own. Without one, the first gateway makes RELEASE-authority.
  secret: ""

tls:
  # HTTPS on TCP and HTTP/3 on UDP, in the pods and the Services alike, because Alt-Svc names it.
  port: 8443
  # A kubernetes.io/tls Secret with your own certificate. Without one, the authority signs one.
  secret: ""
  # More names and addresses for the authority's.
  hosts: []

# A Service for callers outside the cluster, with tls.port on TCP and UDP. It has no plain HTTP.
public:
  enabled: false
  type: LoadBalancer
  annotations: {}
  # Local keeps the caller's address, which rate limits and X-Forwarded-For use.
  externalTrafficPolicy: Local
  loadBalancerClass: ""
  loadBalancerSourceRanges: []
  # For both protocols. 0 lets the cluster choose.
  nodePort: 0

openfaas:
  # Adds the Service `gateway` on port 8080, which OpenFaaS's connectors, ingress and functions call.
  gatewayService: false
  # false leaves the replica counts of unmigrated functions to an OpenFaaS that still runs.
  scaleFunctions: true

dashboard:
  enabled: true
  # Its origin, if you put an ingress in front.
  url: ""

# Async calls wait in NATS JetStream.
nats:
  # Your own servers, as nats://HOST or tls://HOST, separated by commas. Empty runs `bundled`.
  url: ""
  # A Secret for the connection, and which of its keys hold what. For `bundled` the chart makes one, unless
  # you name one with the keys token, ca.crt, tls.crt and tls.key.
  secret: ""
  keys: {token: "", password: "", ca: "", cert: "", key: ""}
  user: ""
  # Installations that share servers each need their own.
  prefix: qfaas
  # Copies of each stream on your own servers. Read only when the streams are made.
  streamReplicas: 1
  bundled:
    image: docker.io/library/nats:2.11-alpine
    # With 3, async calls are taken while a node is down. Choose before you install.
    replicas: 1
    persistence:
      # With false, queued calls are lost with the pod.
      enabled: true
      size: 20Gi
      storageClass: ""
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}

networkPolicy:
  # For the chart's pods, and for function pods.
  enabled: true
  # Lists of NetworkPolicy peers. Who may call functions and the API; empty is anyone.
  callers: []
  # Who may read the metrics, which have no password; empty is any pod.
  scrapers: []
  # Who may open the dashboard; empty is only `kubectl port-forward`.
  dashboard: []

confidential:
  # A ConfigMap with the attestation policy as policy.toml, and the files that it names. Edits need no restart.
  policyConfigMap: ""

monitoring:
  # The first two need the Prometheus Operator. Without it, the pods' prometheus.io annotations do.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  grafana: false
  # For those three, so that your Prometheus selects them.
  labels: {}

# Envoy takes the public Service's calls, and passes them to the gateways over HTTP/3. It needs tls.secret.
envoy:
  enabled: false
  image: docker.io/envoyproxy/envoy:distroless-v1.40.2
  replicas: 2
  threads: 2
  # A stopping Envoy gets no new connections for this long. Calls that are open then are cut.
  shutdownSeconds: 30
  # How long Envoy may take to see that a gateway has come or gone: what cluster DNS caches, and 5 s more.
  # In an upgrade, a new gateway is ready for this long before an old one is stopped.
  discoverySeconds: 35
  # The filter's `hosts`: see docs/envoy.md.
  hosts: {}
  # The variables that `secret_env` names, in the form of gateway.env.
  env: {}
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
