# Envoy ends public TLS and HTTP/3, and speaks HTTP/3 to the qfaas gateways. See docs/envoy.md.
# What an installation changes is marked CHANGE.
node: {id: qfaas-edge, cluster: qfaas-edge}

admin:
  address: {socket_address: {address: 127.0.0.1, port_value: 9901}}

overload_manager:
  resource_monitors:
    - name: envoy.resource_monitors.global_downstream_max_connections
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
        max_active_downstream_connections: 50000

static_resources:
  listeners:
    - name: https
      address: {socket_address: {address: 0.0.0.0, port_value: 8443}}
      per_connection_buffer_limit_bytes: 65536
      filter_chains:
        - transport_socket_connect_timeout: 10s
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                alpn_protocols: [h2, http/1.1]
                tls_params: {tls_minimum_protocol_version: TLSv1_2}
                tls_certificates: &certificates
                  - certificate_chain: {filename: /etc/envoy/public/tls.crt}
                    private_key: {filename: /etc/envoy/public/tls.key}
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: https
                http2_protocol_options:
                  allow_connect: true
                  max_concurrent_streams: 128
                  initial_stream_window_size: 262144
                  initial_connection_window_size: 1048576
                use_remote_address: true
                request_headers_timeout: 10s
                stream_idle_timeout: 3600s
                common_http_protocol_options: {idle_timeout: 300s}
                upgrade_configs: &upgrades [{upgrade_type: websocket}]
                access_log: &access_log
                  - name: envoy.access_loggers.stdout
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
                      log_format:
                        json_format:
                          time: "%START_TIME%"
                          call_id: "%REQ(X-REQUEST-ID)%"
                          client: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
                          protocol: "%PROTOCOL%"
                          method: "%REQ(:METHOD)%"
                          host: "%REQ(:AUTHORITY)%"
                          path: "%PATH(NQ:PATH)%"
                          status: "%RESPONSE_CODE%"
                          error: "%RESP(X-QFAAS-ERROR)%"
                          flags: "%RESPONSE_FLAGS%"
                          ms: "%DURATION%"
                          gateway: "%UPSTREAM_HOST%"
                          gateway_protocol: "%UPSTREAM_PROTOCOL%"
                route_config: &routes
                  response_headers_to_add:
                    # CHANGE: the UDP port that clients see.
                    - header: {key: alt-svc, value: 'h3=":8443"; ma=86400'}
                      append_action: OVERWRITE_IF_EXISTS_OR_ADD
                  virtual_hosts:
                    - name: functions
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # Only a body whose signature is being checked is ever held whole.
                          request_body_buffer_limit: 8454144
                          route:
                            cluster: gateways
                            # A function's exec_timeout is the limit.
                            timeout: 0s
                            # Without a connection nothing was sent. Any other retry could run a call twice.
                            retry_policy:
                              retry_on: connect-failure
                              num_retries: 2
                              host_selection_retry_max_attempts: 5
                              retry_host_predicate:
                                - name: envoy.retry_host_predicates.previous_hosts
                                  typed_config:
                                    "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
                            # This policy sends nothing as early data. Without it, safe methods would be.
                            early_data_policy:
                              name: envoy.route.early_data_policy.default
                              typed_config:
                                "@type": type.googleapis.com/envoy.extensions.early_data.v3.DefaultEarlyDataPolicy
                http_filters: &filters
                  - name: qfaas
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
                      config:
                        name: qfaas
                        # A filter that has crashed lets nothing through, and is started again.
                        failure_policy: FAIL_RELOAD
                        # The filter reads a signed body while Envoy still holds the headers back.
                        allow_on_headers_stop_iteration: true
                        vm_config:
                          runtime: envoy.wasm.runtime.v8
                          code: {local: {filename: /etc/envoy/qfaas_envoy_filter.wasm}}
                          # CHANGE: the variables that hold the secrets of signatures.
                          environment_variables: {host_env_keys: []}
                        configuration:
                          "@type": type.googleapis.com/google.protobuf.StringValue
                          # CHANGE: which host names lead where.
                          value: |
                            {"hosts": {
                              "faas.example.com": {"gateway": true},
                              "shop.example.com": {"function": "checkout"}
                            }}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true

    - name: http3
      address: {socket_address: {protocol: UDP, address: 0.0.0.0, port_value: 8443}}
      udp_listener_config: {quic_options: {}, downstream_socket_config: {prefer_gro: true}}
      filter_chains:
        - transport_socket:
            name: envoy.transport_sockets.quic
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.quic.v3.QuicDownstreamTransport
              # Anyone on the path could copy it, and the call would run again.
              enable_early_data: false
              downstream_tls_context: {common_tls_context: {tls_certificates: *certificates}}
          filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http3
                codec_type: HTTP3
                http3_protocol_options:
                  allow_extended_connect: true
                  # Header values beyond ASCII pass, as they do on the other protocols.
                  disallow_obs_text: false
                  override_stream_error_on_invalid_http_message: true
                use_remote_address: true
                request_headers_timeout: 10s
                stream_idle_timeout: 3600s
                common_http_protocol_options: {idle_timeout: 300s}
                upgrade_configs: *upgrades
                access_log: *access_log
                route_config: *routes
                http_filters: *filters

    - name: http
      address: {socket_address: {address: 0.0.0.0, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http
                use_remote_address: true
                request_headers_timeout: 10s
                common_http_protocol_options: {idle_timeout: 30s}
                route_config:
                  virtual_hosts:
                    - name: to-https
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # CHANGE: the TCP port that clients see.
                          redirect: {https_redirect: true, port_redirect: 8443, response_code: PERMANENT_REDIRECT}
                http_filters:
                  - &router
                    name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}

    # For probes and Prometheus. Keep it private.
    - name: probes
      address: {socket_address: {address: 0.0.0.0, port_value: 8081}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: probes
                route_config:
                  virtual_hosts:
                    - name: probes
                      domains: ["*"]
                      routes:
                        - {match: {path: /ready}, route: {cluster: admin}}
                        - {match: {path: /stats/prometheus}, route: {cluster: admin}}
                http_filters: [*router]

  clusters:
    - name: gateways
      # Each address of the name is one gateway.
      cluster_type:
        name: envoy.cluster.dns
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster
          dns_lookup_family: V4_PREFERRED
          dns_refresh_rate: 2s
          typed_dns_resolver_config:
            name: envoy.network.dns_resolver.getaddrinfo
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.network.dns_resolver.getaddrinfo.v3.GetAddrInfoDnsResolverConfig
      ignore_health_on_host_removal: true
      load_assignment:
        cluster_name: gateways
        endpoints:
          - lb_endpoints:
              # CHANGE: the gateways' --tls-listen. More entries may follow.
              - endpoint: {address: {socket_address: {address: gateway-headless, port_value: 8443}}}
      lb_policy: LEAST_REQUEST
      connect_timeout: 2s
      per_connection_buffer_limit_bytes: 1048576
      # With every gateway failing its check, calls are refused at once.
      common_lb_config: {healthy_panic_threshold: {value: 0}, update_merge_window: 0s}
      # The gateways bound each function's calls. The default of 1,024 would come first.
      circuit_breakers:
        thresholds: [{max_connections: 10000, max_pending_requests: 10000, max_requests: 100000, max_retries: 10000}]
      health_checks:
        - timeout: 2s
          interval: 1s
          no_traffic_interval: 1s
          unhealthy_threshold: 2
          healthy_threshold: 1
          # Over TCP, since a check over HTTP/3 crashes Envoy 1.40.
          http_health_check: {path: /healthz}
          transport_socket_match_criteria: {over: tcp}
      # So this finds a gateway that UDP alone fails to reach. A function's own errors never count.
      outlier_detection:
        split_external_local_origin_errors: true
        consecutive_local_origin_failure: 3
        enforcing_consecutive_5xx: 0
        enforcing_success_rate: 0
        enforcing_local_origin_success_rate: 0
        successful_active_health_check_uneject_host: false
        interval: 2s
        base_ejection_time: 10s
        max_ejection_percent: 50
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http3_protocol_options:
              allow_extended_connect: true
              disallow_obs_text: false
              # One function's malformed answer must not end the other calls on the connection.
              override_stream_error_on_invalid_http_message: true
              quic_protocol_options:
                # A gateway that has died says nothing, so its calls end only when this passes.
                idle_network_timeout: 10s
                connection_keepalive: {max_interval: 3s, initial_interval: 1s}
      transport_socket:
        name: envoy.transport_sockets.quic
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.quic.v3.QuicUpstreamTransport
          upstream_tls_context:
            # A name in the gateways' certificate: give them --tls-host gateway.
            sni: gateway
            common_tls_context: &trust
              validation_context:
                trusted_ca: {filename: /etc/envoy/gateway/ca.pem}
                match_typed_subject_alt_names: [{san_type: DNS, matcher: {exact: gateway}}]
      transport_socket_matches:
        - name: health-checks
          match: {over: tcp}
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
              sni: gateway
              common_tls_context: *trust

    - name: admin
      load_assignment:
        cluster_name: admin
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}}]
