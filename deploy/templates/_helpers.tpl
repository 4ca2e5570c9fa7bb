{{/* Begins the name of every object. */}}
{{- define "qfaas.name" -}}
{{- $name := ternary .Release.Name (printf "%s-qfaas" .Release.Name) (contains "qfaas" .Release.Name) -}}
{{- if gt (len $name) 40 }}{{ fail "Choose a release name of at most 34 characters: the names of pods begin with it." }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "qfaas.selector" -}}
app.kubernetes.io/name: qfaas
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "qfaas.labels" -}}
{{ include "qfaas.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ COMPONENT SUFFIX). */}}
{{- define "qfaas.metadata" -}}
name: {{ include "qfaas.name" (first .) }}{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "qfaas.labels" (initial .) | nindent 2 }}
{{- end }}

{{/* Takes (list $ NAME). */}}
{{- define "qfaas.image" -}}
{{- $images := (first .).Values.images -}}
{{- $registry := required "images.registry is not set. Run `make images REGISTRY=…`, then pass -f target/images/values.json." $images.registry -}}
{{- printf "%s/%s:%s" $registry (last .) (default (first .).Chart.AppVersion $images.tag) -}}
{{- with get $images.digests (last .) }}@{{ . }}{{ end -}}
{{- end }}

{{- define "qfaas.authoritySecret" -}}
{{- default (printf "%s-authority" (include "qfaas.name" .)) .Values.authority.secret -}}
{{- end }}

{{- define "qfaas.natsSecret" -}}
{{- default (printf "%s-nats" (include "qfaas.name" .)) .Values.nats.secret -}}
{{- end }}

{{/* A JSON list. */}}
{{- define "qfaas.functionNamespaces" -}}
{{- $namespaces := prepend .Values.functions.moreNamespaces .Values.functions.namespace | uniq -}}
{{- if has .Release.Namespace $namespaces -}}
{{- fail (printf "Functions can't run in %s, the gateways' own namespace: they could mount the authority's key. Change functions.namespace or --namespace." .Release.Namespace) -}}
{{- end -}}
{{- toJson $namespaces -}}
{{- end }}

{{/* Takes (list $ OBJECT), from `lookup`. Not empty if the object is missing, or this release made it. */}}
{{- define "qfaas.missingOrOurs" -}}
{{- $release := (first .).Release -}}
{{- $notes := dig "metadata" "annotations" dict (last .) -}}
{{- $ours := and (eq (get $notes "meta.helm.sh/release-name") $release.Name) (eq (get $notes "meta.helm.sh/release-namespace") $release.Namespace) -}}
{{- if or (not (last .)) $ours }}true{{ end -}}
{{- end }}

{{/* A container's `env`, from a map of values and of `valueFrom` sources. Empty text is left out. */}}
{{- define "qfaas.env" -}}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
- {name: {{ quote $name }}, valueFrom: {{ toJson $value }}}
{{- else if not (kindIs "string" $value) }}
- {name: {{ quote $name }}, value: {{ toJson $value | quote }}}
{{- else if $value }}
- {name: {{ quote $name }}, value: {{ toJson $value }}}
{{- end }}
{{- end }}
{{- end }}

{{/* What all pods share. Takes (list $ COMPONENT ITS-VALUES). */}}
{{- define "qfaas.pod" -}}
{{- $all := (first .).Values -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  {{- with $all.runAsUser }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  fsGroup: {{ int . }}
  {{- end }}
  {{- if and (lt (int $all.tls.port) 1024) (ne (index . 1) "nats") }}
  sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: {{ int $all.tls.port | quote }}}]
  {{- end }}
{{- with $all.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "qfaas.selector" (initial $) | nindent 8 }}
  {{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "qfaas.container" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "qfaas.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "qfaas.metadata" (append . (printf "-%s" (last .))) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "qfaas.selector" . | nindent 6 }}
{{- end }}

{{/* A Service's ports for HTTPS and HTTP/3. Takes (list $ NODE-PORT). */}}
{{- define "qfaas.tlsPorts" -}}
{{- range $name, $protocol := dict "https" "TCP" "http3" "UDP" }}
- name: {{ $name }}
  protocol: {{ $protocol }}
  port: {{ int (first $).Values.tls.port }}
  targetPort: {{ $name }}
  {{- with last $ }}
  nodePort: {{ int . }}
  {{- end }}
{{- end }}
{{- end }}
