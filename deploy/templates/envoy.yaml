{{/* envoy/envoy.yaml, with this installation's names, port and hosts. */}}
{{- define "qfaas.envoyConfig" -}}
{{- $gateways := printf "%s-headless.%s.svc" (include "qfaas.name" .) .Release.Namespace -}}
{{- $config := .Files.Get "envoy/envoy.yaml" | replace "8443" (toString (int .Values.tls.port)) | replace "gateway-headless" $gateways | fromYaml -}}
{{- range $listener := $config.static_resources.listeners -}}
{{- range $filter := (first (first $listener.filter_chains).filters).typed_config.http_filters -}}
{{- if eq $filter.name "qfaas" -}}
{{- $wasm := $filter.typed_config.config -}}
{{- $_ := set $wasm.configuration "value" (dict "hosts" $.Values.envoy.hosts | toJson) -}}
{{- $_ := set $wasm.vm_config.environment_variables "host_env_keys" (keys $.Values.envoy.env | sortAlpha) -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{- if .Values.envoy.enabled }}
{{- $envoy := .Values.envoy }}
{{- $name := include "qfaas.name" . }}
{{- if not (and .Values.public.enabled .Values.tls.secret $envoy.hosts) }}
{{- fail "Envoy needs public.enabled, a certificate in tls.secret, and at least one of envoy.hosts." }}
{{- end }}
{{- $filter := .Files.Get "envoy/qfaas_envoy_filter.wasm" | required "Envoy's filter is not built. Run `make envoy-filter`." | b64enc }}
{{- $config := include "qfaas.envoyConfig" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "qfaas.metadata" (list . "envoy" "-envoy") | nindent 2 }}
data:
  envoy.json: {{ toJson $config }}
binaryData:
  filter.wasm: {{ $filter }}
---
# Envoy picks a gateway for each call, so it needs their own addresses.
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "gateway" "-headless") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "qfaas.selector" (list . "gateway") | nindent 4 }}
  ports: {{- include "qfaas.tlsPorts" (list . 0) | trim | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qfaas.metadata" (list . "envoy" "-envoy") | nindent 2 }}
spec:
  replicas: {{ int $envoy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "qfaas.selector" (list . "envoy") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qfaas.selector" (list . "envoy") | nindent 8 }}
      {{- $checksum := dict "checksum/config" (print $config $filter | sha256sum) }}
      annotations: {{ merge $checksum (default dict $envoy.podAnnotations) | toJson }}
    spec:
      {{- include "qfaas.pod" (list . "envoy" $envoy) | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $envoy.shutdownSeconds 10 }}
      containers:
        - name: envoy
          image: {{ quote $envoy.image }}
          {{- include "qfaas.container" . | nindent 10 }}
          args: [--config-path, /etc/envoy/envoy.json, --concurrency, {{ int $envoy.threads | quote }}, --disable-hot-restart]
          {{- with $envoy.env }}
          env: {{- include "qfaas.env" . | trim | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ int .Values.tls.port }}, protocol: TCP}
            - {name: http3, containerPort: {{ int .Values.tls.port }}, protocol: UDP}
            - {name: probes, containerPort: 8081, protocol: TCP}
          startupProbe:
            httpGet: {path: /ready, port: probes}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /ready, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          # Envoy ends at once on SIGTERM.
          lifecycle:
            preStop: {sleep: {seconds: {{ int $envoy.shutdownSeconds }}}}
          {{- end }}
          resources: {{ toJson $envoy.resources }}
          volumeMounts:
            - {name: files, mountPath: /etc/envoy, readOnly: true}
      volumes:
        - name: files
          projected:
            sources:
              - configMap:
                  name: {{ $name }}-envoy
                  items: [{key: envoy.json, path: envoy.json}, {key: filter.wasm, path: qfaas_envoy_filter.wasm}]
              - secret:
                  name: {{ quote .Values.tls.secret }}
                  items: [{key: tls.crt, path: public/tls.crt}, {key: tls.key, path: public/tls.key}]
              - secret:
                  name: {{ include "qfaas.authoritySecret" . | quote }}
                  items: [{key: tls.crt, path: gateway/ca.pem}]
---
{{ include "qfaas.disruptionBudget" (list . "envoy") }}
{{- end }}
