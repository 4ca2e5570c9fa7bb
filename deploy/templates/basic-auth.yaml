{{- if .Values.basicAuth.create }}
{{- $found := lookup "v1" "Secret" .Release.Namespace .Values.basicAuth.secret }}
{{- if include "qfaas.missingOrOurs" (list . $found) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ quote .Values.basicAuth.secret }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "qfaas.labels" (list . "gateway") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- $new := dict "basic-auth-user" (b64enc "admin") "basic-auth-password" (randAlphaNum 32 | b64enc) }}
data: {{ default $new $found.data | toJson }}
{{- end }}
{{- end }}
