{{- range include "qfaas.functionNamespaces" . | fromJsonArray }}
{{- if and $.Values.functions.createNamespaces (include "qfaas.missingOrOurs" (list $ (lookup "v1" "Namespace" "" .))) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  labels: {{- include "qfaas.labels" (list $ "functions") | nindent 4 }}
    {{- if $.Values.functions.clusterWide }}
    openfaas: "1"
    {{- end }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
{{- end }}
