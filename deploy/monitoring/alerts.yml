# Prometheus alert rules for qfaas gateways. docs/metrics.md explains the series.
groups:
  - name: qfaas
    rules:
      - alert: QfaasFunctionErrors
        expr: |
          sum by (function_name) (rate(gateway_function_invocation_total{code=~"5.."}[5m]))
            / sum by (function_name) (rate(gateway_function_invocation_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.function_name }} fail. See its log, and /system/live/calls?show=failed."

      - alert: QfaasFunctionDown
        expr: |
          max by (function_name) (gateway_service_count) > 0
            and max by (function_name) (gateway_service_ready_count) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.function_name }} wants replicas and has none ready. Its status says why."

      - alert: QfaasCallsRefused
        expr: sum by (function_name, reason) (rate(qfaas_calls_refused_total{reason!="rate-limit"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.function_name }} are refused at {{ $labels.reason }}. Give it more replicas."

      - alert: QfaasSlowColdStarts
        expr: |
          histogram_quantile(0.9, sum by (function_name, le) (rate(qfaas_cold_start_wait_seconds_bucket[30m]))) > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Calls wait over 10 s for {{ $labels.function_name }} to start. Keep a replica, or a spare."

      - alert: QfaasOnTlsFallback
        expr: |
          sum(qfaas_links_on_fallback) > 0
            or sum(increase(qfaas_fallbacks_total{direction="from-worker"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: UDP fails between gateways and workers, so calls use TLS over TCP. The logs name the addresses.

      - alert: QfaasZeroRttRefused
        expr: |
          sum by (reason) (rate(qfaas_zero_rtt_refusals_total[15m]))
            / ignoring (reason) group_left () sum(rate(qfaas_handshakes_total[15m])) > 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Over 10% of new connections have their 0-RTT refused for {{ $labels.reason }}. Compare the machines' clocks."

      - alert: QfaasReplaysStopped
        expr: sum by (direction) (increase(qfaas_replays_stopped_total{kind="copy"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Something on the {{ $labels.direction }} path copies first flights. No call ran twice."

      - alert: QfaasPacketLoss
        expr: |
          sum by (direction) (rate(qfaas_quic_packets_lost_total[5m]))
            / (sum by (direction) (rate(qfaas_quic_packets_sent_total[5m])) > 10) > 0.02
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 2% of {{ $labels.direction }} packets are lost. Run qfaas doctor, which checks buffers and the MTU."

      - alert: QfaasQueueStalled
        expr: max by (function_name) (qfaas_async_oldest_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An async call to {{ $labels.function_name }} has been due for over 10 minutes."

      - alert: QfaasDeadLetters
        expr: max by (function_name) (delta(qfaas_async_dead_letters[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.function_name }} has new dead letters. qfaas async lists and replays them."

      - alert: QfaasAttestationRefused
        expr: sum by (function_name) (increase(qfaas_attestations_total{outcome="refused"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.function_name }} has failed attestation. The gateway's log says why."

      - alert: QfaasAttestationPolicyBroken
        expr: min(qfaas_attestation_policy_valid) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The attestation policy file is broken, so an earlier policy still applies.
