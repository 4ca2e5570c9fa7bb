# promtool test rules alerts.test.yml
# Each alert is silent for an hour of harmless look-alikes, and fires once its fault has begun.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gateway_function_invocation_total{function_name="bad",code="200"}', values: 0+90x120}
      - {series: 'gateway_function_invocation_total{function_name="bad",code="502"}', values: 0x60 0+10x60}
      - {series: 'gateway_function_invocation_total{function_name="good",code="404"}', values: 0+99x120}
      - {series: 'gateway_function_invocation_total{function_name="good",code="500"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasFunctionErrors, eval_time: 59m}
      - alertname: QfaasFunctionErrors
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, function_name: bad}
            exp_annotations:
              summary: "Over 5% of the calls to bad fail. See its log, and /system/live/calls?show=failed."

  - interval: 1m
    input_series:
      - {series: 'gateway_service_count{function_name="bad"}', values: 1x120}
      - {series: 'gateway_service_ready_count{function_name="bad"}', values: 1x60 0x60}
      - {series: 'gateway_service_count{function_name="good"}', values: 0x120}
      - {series: 'gateway_service_ready_count{function_name="good"}', values: 0x120}
    alert_rule_test:
      - {alertname: QfaasFunctionDown, eval_time: 59m}
      - alertname: QfaasFunctionDown
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, function_name: bad}
            exp_annotations:
              summary: "bad wants replicas and has none ready. Its status says why."

  - interval: 1m
    input_series:
      - {series: 'qfaas_calls_refused_total{function_name="bad",reason="max-waiting"}', values: 0x60 0+5x60}
      - {series: 'qfaas_calls_refused_total{function_name="good",reason="rate-limit"}', values: 0+5x120}
    alert_rule_test:
      - {alertname: QfaasCallsRefused, eval_time: 59m}
      - alertname: QfaasCallsRefused
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, function_name: bad, reason: max-waiting}
            exp_annotations:
              summary: "Calls to bad are refused at max-waiting. Give it more replicas."

  - interval: 1m
    input_series:
      - {series: 'qfaas_cold_start_wait_seconds_bucket{function_name="bad",le="10"}', values: 0+1x60 60x60}
      - {series: 'qfaas_cold_start_wait_seconds_bucket{function_name="bad",le="30"}', values: 0+1x120}
      - {series: 'qfaas_cold_start_wait_seconds_bucket{function_name="bad",le="+Inf"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasSlowColdStarts, eval_time: 59m}
      - alertname: QfaasSlowColdStarts
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: info, function_name: bad}
            exp_annotations:
              summary: "Calls wait over 10 s for bad to start. Keep a replica, or a spare."

  - interval: 1m
    input_series:
      - {series: 'qfaas_links_on_fallback', values: 0x60 2x60}
      - {series: 'qfaas_fallbacks_total{direction="from-worker"}', values: 0x45 1x75}
    alert_rule_test:
      - {alertname: QfaasOnTlsFallback, eval_time: 59m}
      - alertname: QfaasOnTlsFallback
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "UDP fails between gateways and workers, so calls use TLS over TCP. The logs name the addresses."

  - interval: 1m
    input_series:
      - {series: 'qfaas_handshakes_total{kind="quic-resumed"}', values: 0+100x120}
      - {series: 'qfaas_zero_rtt_refusals_total{reason="clock-skew"}', values: 0x60 0+50x60}
      - {series: 'qfaas_zero_rtt_refusals_total{reason="unknown-ticket"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasZeroRttRefused, eval_time: 59m}
      - alertname: QfaasZeroRttRefused
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: info, reason: clock-skew}
            exp_annotations:
              summary: "Over 10% of new connections have their 0-RTT refused for clock-skew. Compare the machines' clocks."

  - interval: 1m
    input_series:
      - {series: 'qfaas_replays_stopped_total{direction="to-worker",kind="copy"}', values: 0x60 1x60}
      - {series: 'qfaas_replays_stopped_total{direction="to-worker",kind="resend"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasReplaysStopped, eval_time: 59m}
      - alertname: QfaasReplaysStopped
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, direction: to-worker}
            exp_annotations:
              summary: "Something on the to-worker path copies first flights. No call ran twice."

  - interval: 1m
    input_series:
      - {series: 'qfaas_quic_packets_sent_total{direction="to-worker"}', values: 0+6000x120}
      - {series: 'qfaas_quic_packets_lost_total{direction="to-worker"}', values: 0x60 0+300x60}
      - {series: 'qfaas_quic_packets_sent_total{direction="from-worker"}', values: 0+4x120}
      - {series: 'qfaas_quic_packets_lost_total{direction="from-worker"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasPacketLoss, eval_time: 59m}
      - alertname: QfaasPacketLoss
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, direction: to-worker}
            exp_annotations:
              summary: "Over 2% of to-worker packets are lost. Run qfaas doctor, which checks buffers and the MTU."

  - interval: 1m
    input_series:
      - {series: 'qfaas_async_oldest_seconds{function_name="bad"}', values: 0x60 0+60x60}
      - {series: 'qfaas_async_oldest_seconds{function_name="good"}', values: 30x120}
    alert_rule_test:
      - {alertname: QfaasQueueStalled, eval_time: 59m}
      - alertname: QfaasQueueStalled
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, function_name: bad}
            exp_annotations:
              summary: "An async call to bad has been due for over 10 minutes."

  - interval: 1m
    input_series:
      - {series: 'qfaas_async_dead_letters{function_name="bad"}', values: 0x60 1x60}
      - {series: 'qfaas_async_dead_letters{function_name="good"}', values: 3x120}
    alert_rule_test:
      - {alertname: QfaasDeadLetters, eval_time: 59m}
      - alertname: QfaasDeadLetters
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, function_name: bad}
            exp_annotations:
              summary: "bad has new dead letters. qfaas async lists and replays them."

  - interval: 1m
    input_series:
      - {series: 'qfaas_attestations_total{function_name="bad",outcome="refused"}', values: 0x60 1x60}
      - {series: 'qfaas_attestations_total{function_name="good",outcome="attested"}', values: 0+1x120}
    alert_rule_test:
      - {alertname: QfaasAttestationRefused, eval_time: 59m}
      - alertname: QfaasAttestationRefused
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, function_name: bad}
            exp_annotations:
              summary: "A worker of bad has failed attestation. The gateway's log says why."

  - interval: 1m
    input_series:
      - {series: 'qfaas_attestation_policy_valid', values: 1x60 0x60}
    alert_rule_test:
      - {alertname: QfaasAttestationPolicyBroken, eval_time: 59m}
      - alertname: QfaasAttestationPolicyBroken
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The attestation policy file is broken, so an earlier policy still applies."
