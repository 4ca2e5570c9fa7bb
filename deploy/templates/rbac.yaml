{{- define "qfaas.functionRules" -}}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, create, delete]}
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- if .Values.networkPolicy.enabled }}
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch]}
{{- end }}
{{- end }}

{{- $name := include "qfaas.name" . }}
{{- $account := printf "%s-gateway" $name }}
{{- $subjects := dict "kind" "ServiceAccount" "name" $account "namespace" .Release.Namespace | list | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "qfaas.metadata" (list . "gateway" "-gateway") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "qfaas.metadata" (list . "gateway" "-gateway") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], resourceNames: [{{ $name }}-workers], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "qfaas.authoritySecret" . | quote }}], verbs: [get]}
  {{- if not .Values.authority.secret }}
  # For the authority. RBAC can't hold `create` to one name.
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "qfaas.metadata" (list . "gateway" "-gateway") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects: {{ $subjects }}

{{- /* The release's namespace is in the name, because these objects are outside it. */}}
{{- $role := printf "%s:%s:functions" .Release.Namespace $name | quote }}
{{- $wide := .Values.functions.clusterWide }}
{{- $kind := ternary "ClusterRole" "Role" $wide }}
{{- range $namespace := ternary (list "") (include "qfaas.functionNamespaces" . | fromJsonArray) $wide }}
{{- range $object := list $kind (printf "%sBinding" $kind) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $role }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "qfaas.labels" (list $ "gateway") | nindent 4 }}
{{- if eq $object $kind }}
rules: {{- include "qfaas.functionRules" $ | nindent 2 }}
  {{- if $wide }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, create, update, delete]}
  {{- end }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects: {{ $subjects }}
{{- end }}
{{- end }}
{{- end }}
