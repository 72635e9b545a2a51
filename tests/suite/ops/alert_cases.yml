# Cases for `promtool test rules`. In each, the job dropgate-bad is just past the threshold and dropgate-good
# just short of it, and the list is everything that fires.
rule_files: [../../../conf/alerts.yml]
evaluation_interval: 10s
tests:
  - name: a process is down, not just restarting
    interval: 10s
    input_series:
      - {series: 'up{job="dropgate-bad"}', values: 0+0x30}
      - {series: 'up{job="dropgate-good"}', values: 1+0x28 0 0}
    promql_expr_test:
      - expr: &firing 'count without (alertstate, severity) (ALERTS{alertstate="firing"})'
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateDown", job="dropgate-bad"}', value: 1}]

  - name: slow purchases among many quick refusals
    interval: 10s
    input_series:
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="store", le="0.5"}', values: 0+985x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-good", path="store", le="0.5"}', values: 0+995x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="store", le="1"}', values: 0+1000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-good", path="store", le="1"}', values: 0+1000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="store", le="+Inf"}', values: 0+1000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-good", path="store", le="+Inf"}', values: 0+1000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="gate", le="0.5"}', values: 0+900000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="gate", le="1"}', values: 0+900000x30}
      - {series: 'dropgate_request_duration_seconds_bucket{job="dropgate-bad", path="gate", le="+Inf"}', values: 0+900000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateSlow", job="dropgate-bad", path="store"}', value: 1}]

  - name: errors over 1% of API requests
    interval: 10s
    input_series:
      - {series: 'dropgate_requests_total{job="dropgate-bad", code="unavailable"}', values: 0+11x30}
      - {series: 'dropgate_requests_total{job="dropgate-good", code="unavailable"}', values: 0+9x30}
      - {series: 'dropgate_requests_total{job="dropgate-bad", code="sold_out"}', values: 0+990x30}
      - {series: 'dropgate_requests_total{job="dropgate-good", code="sold_out"}', values: 0+990x30}
      - {series: 'dropgate_requests_total{job="dropgate-bad", code="site"}', values: 0+90000x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateErrors", job="dropgate-bad"}', value: 1}]

  - name: site errors over 1%
    interval: 10s
    input_series:
      - {series: 'dropgate_site_responses_total{job="dropgate-bad", class="5xx"}', values: 0+11x30}
      - {series: 'dropgate_site_responses_total{job="dropgate-good", class="5xx"}', values: 0+9x30}
      - {series: 'dropgate_site_responses_total{job="dropgate-bad", class="2xx"}', values: 0+990x30}
      - {series: 'dropgate_site_responses_total{job="dropgate-good", class="2xx"}', values: 0+990x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateSiteErrors", job="dropgate-bad"}', value: 1}]

  - name: a store keeps failing, not just once
    interval: 10s
    input_series:
      - {series: 'dropgate_store_errors_total{job="dropgate-bad", store="redis"}', values: 0+1x30}
      - {series: 'dropgate_store_errors_total{job="dropgate-good", store="redis"}', values: 0+0x27 9 9 9}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateStoreErrors", job="dropgate-bad", store="redis"}', value: 1}]

  - name: orders wait for the ledger
    interval: 10s
    input_series:
      - {series: 'dropgate_queue_age_seconds{job="dropgate-bad"}', values: 6+0x30}
      - {series: 'dropgate_queue_age_seconds{job="dropgate-good"}', values: 4+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateQueueLag", job="dropgate-bad"}', value: 1}]

  - name: two audits in a row disagree
    interval: 10s
    input_series:
      - {series: 'dropgate_audit_ok{job="dropgate-bad", sale="launch"}', values: 0+0x30}
      - {series: 'dropgate_audit_ok{job="dropgate-good", sale="launch"}', values: 1+0x24 0+0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateAuditMismatch", job="dropgate-bad", sale="launch"}', value: 1}]

  - name: connections keep being refused
    interval: 10s
    input_series:
      - {series: 'dropgate_connections_refused_total{job="dropgate-bad"}', values: 0+1x30}
      - {series: 'dropgate_connections_refused_total{job="dropgate-good"}', values: 0+0x27 9 9 9}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateConnectionsRefused", job="dropgate-bad"}', value: 1}]

  - name: handshakes keep being refused
    interval: 10s
    input_series:
      - {series: 'dropgate_handshakes_refused_total{job="dropgate-bad"}', values: 0+1x30}
      - {series: 'dropgate_handshakes_refused_total{job="dropgate-good"}', values: 0+0x27 9 9 9}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateHandshakesRefused", job="dropgate-bad"}', value: 1}]

  - name: memory stays full
    interval: 10s
    input_series:
      - {series: 'dropgate_memory_pressure{job="dropgate-bad"}', values: 2x30}
      - {series: 'dropgate_memory_pressure{job="dropgate-good"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateMemoryFull", job="dropgate-bad"}', value: 1}]

  - name: over 20% of holds expire
    interval: 10s
    input_series:
      - {series: 'dropgate_orders_total{job="dropgate-bad", status="expired"}', values: 0+21x30}
      - {series: 'dropgate_orders_total{job="dropgate-good", status="expired"}', values: 0+19x30}
      - {series: 'dropgate_orders_total{job="dropgate-bad", status="paid"}', values: 0+80x30}
      - {series: 'dropgate_orders_total{job="dropgate-good", status="paid"}', values: 0+80x30}
      - {series: 'dropgate_orders_total{job="dropgate-bad", status="held"}', values: 0+900x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgatePaymentsLapsing", job="dropgate-bad"}', value: 1}]

  - name: events wait and none is delivered
    interval: 10s
    input_series:
      - {series: 'dropgate_events_backlog{job="dropgate-bad", sink="webhook"}', values: 50+0x30}
      - {series: 'dropgate_events_backlog{job="dropgate-good", sink="webhook"}', values: 50+0x30}
      - {series: 'dropgate_events_total{job="dropgate-bad", sink="webhook", result="ok"}', values: 7+0x30}
      - {series: 'dropgate_events_total{job="dropgate-good", sink="webhook", result="ok"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateEventsStuck", job="dropgate-bad", sink="webhook"}', value: 1}]

  - name: a reload is refused
    interval: 10s
    input_series:
      - {series: 'dropgate_reloads_total{job="dropgate-bad", result="failed"}', values: 0+0x20 1+0x9}
      - {series: 'dropgate_reloads_total{job="dropgate-good", result="failed"}', values: 3+0x30}
      - {series: 'dropgate_reloads_total{job="dropgate-good", result="ok"}', values: 0+0x20 1+0x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateReloadFailed", job="dropgate-bad", result="failed"}', value: 1}]

  - name: rules differ for longer than a rolling reload
    interval: 10s
    input_series:
      - {series: 'dropgate_config_info{job="dropgate-bad", instance="a", hash="1f"}', values: 1+0x30}
      - {series: 'dropgate_config_info{job="dropgate-good", instance="a", hash="1f"}', values: 1+0x30}
      - {series: 'dropgate_config_info{job="dropgate-bad", instance="b", hash="2e"}', values: 1+0x30}
      - {series: 'dropgate_config_info{job="dropgate-good", instance="b", hash="2e"}', values: 1+0x24 stale}
      - {series: 'dropgate_config_info{job="dropgate-good", instance="b", hash="1f"}', values: _x25 1+0x5}
      - {series: 'dropgate_config_info{job="dropgate-good", instance="c", hash="3d", group="workers"}', values: 1+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateRulesDiffer", job="dropgate-bad"}', value: 1}]

  - name: a file is not in force for longer than a rollout
    interval: 10s
    input_series:
      - {series: 'dropgate_file_is_current{job="dropgate-bad"}', values: 1+0x15 0+0x14}
      - {series: 'dropgate_file_is_current{job="dropgate-good"}', values: 1+0x20 0+0x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateFileNotInForce", job="dropgate-bad"}', value: 1}]

  - name: Redis is rebuilt
    interval: 10s
    input_series:
      - {series: 'dropgate_rebuilds_total{job="dropgate-bad"}', values: 0+0x20 1+0x9}
      - {series: 'dropgate_rebuilds_total{job="dropgate-good"}', values: 3+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateRedisRebuilt", job="dropgate-bad"}', value: 1}]

  - name: a message is set aside
    interval: 10s
    input_series:
      - {series: 'dropgate_queue_set_aside_total{job="dropgate-bad"}', values: 0+0x20 1+0x9}
      - {series: 'dropgate_queue_set_aside_total{job="dropgate-good"}', values: 3+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateMessagesSetAside", job="dropgate-bad"}', value: 1}]

  - name: a certificate of 90 days has under 18 left, while one of 6 days is fine with 2
    interval: 10s
    input_series:
      - {series: 'dropgate_certificate_expiry_timestamp_seconds{job="dropgate-bad"}', values: 1555000+0x36}
      - {series: 'dropgate_certificate_lifetime_seconds{job="dropgate-bad"}', values: 7776000+0x36}
      - {series: 'dropgate_certificate_expiry_timestamp_seconds{job="dropgate-good"}', values: 172800+0x36}
      - {series: 'dropgate_certificate_lifetime_seconds{job="dropgate-good"}', values: 518400+0x36}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples: [{labels: '{alertname="DropgateCertificateExpiring", job="dropgate-bad"}', value: 1}]

  - name: stock under 10%
    interval: 10s
    input_series:
      - {series: 'dropgate_stock_units{job="dropgate-bad", sale="launch"}', values: 1000+0x30}
      - {series: 'dropgate_stock_units{job="dropgate-good", sale="launch"}', values: 1000+0x30}
      - {series: 'dropgate_stock_left{job="dropgate-bad", sale="launch"}', values: 99+0x30}
      - {series: 'dropgate_stock_left{job="dropgate-good", sale="launch"}', values: 100+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateStockLow", job="dropgate-bad", sale="launch"}', value: 1}]

  - name: requests keep being refused at the origin's bound
    interval: 10s
    input_series:
      - {series: 'dropgate_refusals_total{job="dropgate-bad", check="origin"}', values: 0+1x30}
      - {series: 'dropgate_refusals_total{job="dropgate-good", check="origin"}', values: 0+0x26 1+1x3}
      - {series: 'dropgate_refusals_total{job="dropgate-good", check="sold_out"}', values: 0+100x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateOriginQueueFull", job="dropgate-bad"}', value: 1}]

  - name: the waiting room stays open
    interval: 10s
    input_series:
      - {series: 'dropgate_room_waiting{job="dropgate-bad"}', values: 40+0x96}
      - {series: 'dropgate_room_waiting{job="dropgate-good"}', values: 0+0x11 40+0x84}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples: [{labels: '{alertname="DropgateRoomStaysOpen", job="dropgate-bad"}', value: 1}]

  - name: a background task keeps failing, not just for a moment
    interval: 10s
    input_series:
      - {series: 'dropgate_task_failing{job="dropgate-bad", task="following the bans"}', values: 1+0x30}
      - {series: 'dropgate_task_failing{job="dropgate-good", task="following the bans"}', values: 0+0x27 1 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="DropgateTaskFailing", job="dropgate-bad", task="following the bans"}', value: 1}]
