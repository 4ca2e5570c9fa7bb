{{- /* The gateways keep the policy for function pods themselves. */}}
{{- define "qfaas.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "qfaas.metadata" (append . (printf "-%s" (last .))) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "qfaas.selector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}

{{- define "qfaas.podsOf" -}}
{{- dict "podSelector" (dict "matchLabels" (include "qfaas.selector" . | fromYaml)) | toJson -}}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $port := int .Values.tls.port }}
{{- $scrapers := default (list (dict "namespaceSelector" dict)) $policy.scrapers | toJson }}
{{ include "qfaas.networkPolicy" (list . "gateway") }}
  ingress:
    - ports: [{protocol: TCP, port: 8080}, {protocol: TCP, port: {{ $port }}}, {protocol: UDP, port: {{ $port }}}]
      {{- with $policy.callers }}
      from:
        {{- range . }}
        - {{ toJson . }}
        {{- end }}
        {{- if $.Values.envoy.enabled }}
        - {{ include "qfaas.podsOf" (list $ "envoy") }}
        {{- end }}
      {{- end }}
    - ports: [{protocol: UDP, port: 8444}, {protocol: TCP, port: 8444}]
      from:
        - podSelector:
            matchExpressions: [{key: com.qfaas.revision, operator: Exists}]
          {{- if .Values.functions.clusterWide }}
          namespaceSelector: {}
          {{- else }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ include "qfaas.functionNamespaces" . }}}
          {{- end }}
    - ports: [{protocol: TCP, port: 8082}]
      from: {{ $scrapers }}
    {{- with $policy.dashboard }}
    - ports: [{protocol: TCP, port: 8083}]
      from: {{ toJson . }}
    {{- end }}
{{- if not .Values.nats.url }}
---
{{ include "qfaas.networkPolicy" (list . "nats") }}
  ingress:
    - ports: [{protocol: TCP, port: 4222}]
      from: [{{ include "qfaas.podsOf" (list . "gateway") }}]
    - ports: [{protocol: TCP, port: 6222}]
      from: [{{ include "qfaas.podsOf" (list . "nats") }}]
{{- end }}
{{- if .Values.envoy.enabled }}
---
{{ include "qfaas.networkPolicy" (list . "envoy") }}
  ingress:
    - ports: [{protocol: TCP, port: {{ $port }}}, {protocol: UDP, port: {{ $port }}}]
    - ports: [{protocol: TCP, port: 8081}]
      from: {{ $scrapers }}
{{- end }}
{{- end }}
