{{- define "qfaas.monitoringMetadata" -}}
{{ include "qfaas.metadata" (list (first .) "monitoring" (last .)) }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "qfaas.monitoringMetadata" (list . "") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "qfaas.selector" (list . "gateway") | nindent 6 }}
  podMetricsEndpoints:
    # Some series have a `namespace` of their own, the function's.
    - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "qfaas.monitoringMetadata" (list . "") | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "qfaas.monitoringMetadata" (list . "-grafana") | nindent 2 }}
    grafana_dashboard: "1"
data:
  qfaas.json: {{ .Files.Get "monitoring/grafana.json" | toJson }}
{{- end }}
