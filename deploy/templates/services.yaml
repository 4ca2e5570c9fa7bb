apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "gateway" "") | nindent 2 }}
spec:
  selector: {{- include "qfaas.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: http, protocol: TCP, port: 8080, targetPort: http}
    {{- include "qfaas.tlsPorts" (list . 0) | trim | nindent 4 }}
---
# A handler asks here which gateway to use. Its calls then go to that pod's own address, on UDP.
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "gateway" "-workers") | nindent 2 }}
  annotations:
    # Running functions hold its address, and a confidential one's host_data covers it.
    helm.sh/resource-policy: keep
spec:
  selector: {{- include "qfaas.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: workers-tls, protocol: TCP, port: 8444, targetPort: workers-tls}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "gateway" "-dashboard") | nindent 2 }}
spec:
  selector: {{- include "qfaas.selector" (list . "gateway") | nindent 4 }}
  # Each gateway has its own logins and live figures.
  sessionAffinity: ClientIP
  ports:
    - {name: dashboard, protocol: TCP, port: 8083, targetPort: dashboard}
{{- end }}
{{- if .Values.public.enabled }}
{{- $public := .Values.public }}
---
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "gateway" "-public") | nindent 2 }}
  annotations: {{ toJson $public.annotations }}
spec:
  type: {{ $public.type }}
  externalTrafficPolicy: {{ $public.externalTrafficPolicy }}
  {{- range $key, $value := pick $public "loadBalancerClass" "loadBalancerSourceRanges" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  selector: {{- include "qfaas.selector" (list . (ternary "envoy" "gateway" .Values.envoy.enabled)) | nindent 4 }}
  ports: {{- include "qfaas.tlsPorts" (list . $public.nodePort) | trim | nindent 4 }}
{{- end }}
{{- if .Values.openfaas.gatewayService }}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "qfaas.labels" (list . "gateway") | nindent 4 }}
  annotations:
    # Two releases may list it, and neither should take it along when it goes.
    helm.sh/resource-policy: keep
spec:
  # OpenFaaS's own key and no other, since Helm 3 merges the selector of a Service that it takes over.
  selector:
    app: {{ include "qfaas.name" . }}-gateway
  ports:
    - {name: http, protocol: TCP, port: 8080, targetPort: 8080}
{{- end }}
