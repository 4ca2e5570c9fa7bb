{{- define "qfaas.natsConfig" -}}
{{- $name := printf "%s-nats" (include "qfaas.name" .) -}}
{{- $tls := `cert_file: "/etc/nats/secret/tls.crt", key_file: "/etc/nats/secret/tls.key"` -}}
server_name: $POD_NAME
port: 4222
http_port: 8222
authorization { token: $TOKEN }
tls { {{ $tls }}, timeout: 10 }
jetstream { store_dir: "/data" }
{{- if gt (int .Values.nats.bundled.replicas) 1 }}
cluster {
  name: "{{ $name }}"
  port: 6222
  no_advertise: true
  tls { {{ $tls }}, ca_file: "/etc/nats/secret/ca.crt", timeout: 10 }
  routes: [
    {{- range until (int .Values.nats.bundled.replicas) }}
    "nats://{{ $name }}-{{ . }}.{{ $name }}-peers.{{ $.Release.Namespace }}.svc:6222"
    {{- end }}
  ]
}
{{- end }}
{{- end }}

{{- if not .Values.nats.url }}
{{- $nats := .Values.nats.bundled }}
{{- $name := printf "%s-nats" (include "qfaas.name" .) }}
{{- if not .Values.nats.secret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data }}
{{- if not $data }}
{{- $authority := genCA $name 3650 }}
{{- $hosts := list (printf "%s.%s.svc" $name .Release.Namespace) (printf "*.%s-peers.%s.svc" $name .Release.Namespace) }}
{{- $server := genSignedCert $name nil $hosts 3650 $authority }}
{{- /* Letters only: NATS would read a token that starts with a digit as a number. */}}
{{- $data = dict "token" (randAlpha 40 | b64enc) "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $server.Cert) "tls.key" (b64enc $server.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata: {{- include "qfaas.metadata" (list . "nats" "-nats") | nindent 2 }}
data: {{ toJson $data }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "qfaas.metadata" (list . "nats" "-nats") | nindent 2 }}
data:
  nats.conf: | {{- include "qfaas.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "nats" "-nats") | nindent 2 }}
spec:
  selector: {{- include "qfaas.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: client, protocol: TCP, port: 4222}
---
apiVersion: v1
kind: Service
metadata: {{- include "qfaas.metadata" (list . "nats" "-nats-peers") | nindent 2 }}
spec:
  clusterIP: None
  # No server is ready before they have found one another.
  publishNotReadyAddresses: true
  selector: {{- include "qfaas.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: peers, protocol: TCP, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "qfaas.metadata" (list . "nats" "-nats") | nindent 2 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ int $nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "qfaas.selector" (list . "nats") | nindent 6 }}
  template:
    metadata:
      # No version among them, so that a new qfaas does not restart the queue.
      labels: {{- include "qfaas.selector" (list . "nats") | nindent 8 }}
      {{- $checksum := dict "checksum/config" (include "qfaas.natsConfig" . | sha256sum) }}
      annotations: {{ merge $checksum (default dict $nats.podAnnotations) | toJson }}
    spec:
      {{- include "qfaas.pod" (list . "nats" $nats) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: nats
          image: {{ quote $nats.image }}
          {{- include "qfaas.container" . | nindent 10 }}
          args: [--config, /etc/nats/config/nats.conf]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TOKEN, valueFrom: {secretKeyRef: {name: {{ include "qfaas.natsSecret" . | quote }}, key: token}}}
          ports:
            - {name: client, containerPort: 4222, protocol: TCP}
            - {name: peers, containerPort: 6222, protocol: TCP}
            - {name: monitor, containerPort: 8222, protocol: TCP}
          # This one waits until the streams have caught up, so an update takes one copy away at a time.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config, readOnly: true}
            - {name: secret, mountPath: /etc/nats/secret, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: secret
          secret: {secretName: {{ include "qfaas.natsSecret" . | quote }}}
  {{- if not $nats.persistence.enabled }}
        - name: data
          emptyDir: {sizeLimit: {{ $nats.persistence.size }}}
  {{- else }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ $nats.persistence.size }}}}
        {{- with $nats.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
---
{{ include "qfaas.disruptionBudget" (list . "nats") }}
{{- end }}
