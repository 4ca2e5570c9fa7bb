{{- $gateway := .Values.gateway }}
{{- $ownCertificate := and .Values.tls.secret (not .Values.envoy.enabled) }}
{{- $natsKeys := include "qfaas.natsKeys" . | fromJson }}
{{- $variables := include "qfaas.gatewayVariables" . | fromYaml }}
{{- range $name, $value := $gateway.env }}{{ $_ := set $variables $name $value }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "qfaas.metadata" (list . "gateway" "-gateway") | nindent 2 }}
spec:
  replicas: {{ int $gateway.replicas }}
  {{- if .Values.envoy.enabled }}
  minReadySeconds: {{ int .Values.envoy.discoverySeconds }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "qfaas.selector" (list . "gateway") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "qfaas.labels" (list . "gateway") | nindent 8 }}
        app: {{ include "qfaas.name" . }}-gateway
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8082" }}
      annotations: {{- mergeOverwrite $scrape $gateway.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "qfaas.pod" (list . "gateway" $gateway) | nindent 6 }}
      serviceAccountName: {{ include "qfaas.name" . }}-gateway
      terminationGracePeriodSeconds: {{ int $gateway.terminationGracePeriodSeconds }}
      containers:
        - name: gateway
          image: {{ include "qfaas.image" (list . "qfaas") | quote }}
          {{- include "qfaas.container" . | nindent 10 }}
          args: [gateway]
          env: {{- include "qfaas.env" $variables | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 8080, protocol: TCP}
            - {name: https, containerPort: {{ int .Values.tls.port }}, protocol: TCP}
            - {name: http3, containerPort: {{ int .Values.tls.port }}, protocol: UDP}
            - {name: workers-tls, containerPort: 8444, protocol: TCP}
            - {name: workers-quic, containerPort: 8444, protocol: UDP}
            - {name: metrics, containerPort: 8082, protocol: TCP}
            {{- if .Values.dashboard.enabled }}
            - {name: dashboard, containerPort: 8083, protocol: TCP}
            {{- end }}
          # It answers once it has read the cluster's state, and goes on while the API server or NATS is down.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson $gateway.resources }}
          volumeMounts:
            - {name: basic-auth, mountPath: /var/secrets, readOnly: true}
            - {name: qlog, mountPath: /var/qlog}
            {{- if $natsKeys }}
            - {name: nats, mountPath: /etc/qfaas/nats, readOnly: true}
            {{- end }}
            {{- if $ownCertificate }}
            - {name: tls, mountPath: /etc/qfaas/tls, readOnly: true}
            {{- end }}
            {{- if .Values.confidential.policyConfigMap }}
            - {name: attestation, mountPath: /etc/qfaas/attestation, readOnly: true}
            {{- end }}
            {{- range $gateway.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: basic-auth
          secret: {secretName: {{ quote .Values.basicAuth.secret }}}
        - name: qlog
          emptyDir: {sizeLimit: 256Mi}
        {{- if $natsKeys }}
        - name: nats
          secret:
            secretName: {{ include "qfaas.natsSecret" . | quote }}
            items:
              {{- range $file, $key := $natsKeys }}
              - {key: {{ quote $key }}, path: {{ $file }}}
              {{- end }}
        {{- end }}
        {{- if $ownCertificate }}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.secret }}}
        {{- end }}
        {{- with .Values.confidential.policyConfigMap }}
        - name: attestation
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- range $gateway.volumes }}
        - {{ toJson . }}
        {{- end }}
---
{{ include "qfaas.disruptionBudget" (list . "gateway") }}
