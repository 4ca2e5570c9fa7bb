{{/* The gateway's variables, as a map for "qfaas.env". */}}
{{- define "qfaas.gatewayVariables" -}}
{{- $name := include "qfaas.name" . -}}
{{- $namespace := .Release.Namespace -}}
QFAAS_KUBERNETES: true
QFAAS_POD_NAME: {fieldRef: {fieldPath: metadata.name}}
QFAAS_POD_IP: {fieldRef: {fieldPath: status.podIP}}
QFAAS_WORKER_SERVICE: {{ $name }}-workers
QFAAS_AUTHORITY_SECRET: {{ include "qfaas.authoritySecret" . | quote }}
QFAAS_HANDLER_IMAGE: {{ include "qfaas.image" (list . "qfaas-handler") | quote }}
QFAAS_IMAGE_PULL_SECRETS: {{ join "," .Values.images.pullSecrets | quote }}
QFAAS_NETWORK_POLICY: {{ .Values.networkPolicy.enabled }}
QFAAS_STOCK_AUTOSCALING: {{ .Values.openfaas.scaleFunctions }}
QFAAS_QLOG_DIR: /var/qlog
basic_auth: true
secret_mount_path: /var/secrets

{{- with .Values.gateway }}
QFAAS_THREADS: {{ .threads }}
QFAAS_SHUTDOWN_DELAY: {{ default (printf "%ds" (ternary (int $.Values.envoy.discoverySeconds) 5 $.Values.envoy.enabled)) .shutdownDelay | quote }}
QFAAS_TRANSPORT: {{ .transport }}
QFAAS_CERTIFICATE_LIFETIME: {{ quote .certificateLifetime }}
QFAAS_LOG_FORMAT: {{ .logFormat }}
{{- end }}

{{- with .Values.functions }}
function_namespace: {{ quote .namespace }}
QFAAS_CLUSTER_WIDE: {{ .clusterWide }}
{{- if not .clusterWide }}
QFAAS_NAMESPACES: {{ join "," .moreNamespaces | quote }}
{{- end }}
QFAAS_IMAGE_PULL_POLICY: {{ .imagePullPolicy }}
{{- $classes := list }}
{{- range $level, $class := .runtimeClasses }}
{{- $classes = append $classes (printf "%s=%s" $level $class) }}
{{- end }}
QFAAS_RUNTIME_CLASSES: {{ join "," $classes | quote }}
{{- with .handlerResources }}
QFAAS_HANDLER_RESOURCES: {{ toJson . | quote }}
{{- end }}
{{- end }}

QFAAS_TLS_LISTEN: 0.0.0.0:{{ int .Values.tls.port }}
{{- if and .Values.tls.secret (not .Values.envoy.enabled) }}
QFAAS_TLS_CERT: /etc/qfaas/tls/tls.crt
QFAAS_TLS_KEY: /etc/qfaas/tls/tls.key
{{- else }}
{{- $hosts := list $name (printf "%s.%s" $name $namespace) (printf "%s.%s.svc" $name $namespace) "gateway" }}
QFAAS_TLS_HOST: {{ concat $hosts .Values.tls.hosts | join "," | quote }}
{{- end }}

{{- if .Values.dashboard.enabled }}
QFAAS_DASHBOARD_URL: {{ quote .Values.dashboard.url }}
{{- else }}
QFAAS_DASHBOARD_LISTEN: "off"
{{- end }}

{{- if .Values.confidential.policyConfigMap }}
QFAAS_ATTESTATION_POLICY: /etc/qfaas/attestation/policy.toml
{{- end }}

{{- with .Values.nats }}
QFAAS_NATS_URL: {{ default (printf "tls://%s-nats.%s.svc:4222" $name $namespace) .url | quote }}
QFAAS_NATS_USER: {{ quote .user }}
QFAAS_NATS_PREFIX: {{ quote .prefix }}
QFAAS_NATS_REPLICAS: {{ ternary .bundled.replicas .streamReplicas (empty .url) }}
{{- end }}
{{- $variables := dict "token" "TOKEN_FILE" "password" "PASSWORD_FILE" "ca" "CA" "cert" "CERT" "key" "KEY" }}
{{- range $file, $_ := include "qfaas.natsKeys" . | fromJson }}
QFAAS_NATS_{{ get $variables $file }}: /etc/qfaas/nats/{{ $file }}
{{- end }}
{{- end }}

{{/* A JSON map from each file that the gateway needs for NATS to its key in the Secret. */}}
{{- define "qfaas.natsKeys" -}}
{{- $keys := dict -}}
{{- range $file, $key := .Values.nats.keys }}{{ if $key }}{{ $_ := set $keys $file $key }}{{ end }}{{ end -}}
{{- if not .Values.nats.url -}}
{{- if or $keys .Values.nats.user }}{{ fail "nats.keys and nats.user are for your own servers: set nats.url too." }}{{ end -}}
{{- $keys = dict "token" "token" "ca" "ca.crt" -}}
{{- else if ne (empty $keys) (empty .Values.nats.secret) -}}
{{- fail "nats.secret and nats.keys go together: name the Secret, and which of its keys hold the token, password, ca, cert or key." -}}
{{- end -}}
{{- toJson $keys -}}
{{- end }}
