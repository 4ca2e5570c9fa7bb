{{- /* Two installations in one function namespace would each keep replacing the other's keys. */}}
{{- range $namespace := include "qfaas.functionNamespaces" . | fromJsonArray }}
{{- $found := lookup "v1" "ConfigMap" $namespace "qfaas-installation" }}
{{- $own := dict "release" $.Release.Name "namespace" $.Release.Namespace }}
{{- with $found.data }}
{{- if not (deepEqual . $own) }}
{{- fail (printf "The release %s in %s already serves the functions in %s. Name another in functions.namespace or functions.moreNamespaces. If that release is gone: kubectl -n %s delete configmap qfaas-installation" .release .namespace $namespace $namespace) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: qfaas-installation
  namespace: {{ quote $namespace }}
  labels: {{- include "qfaas.labels" (list $ "functions") | nindent 4 }}
data: {{ toJson $own }}
{{- end }}
