# Prometheus alerts. Scrape each process's admin port every 5 seconds, in a job whose name
# starts with "dropgate", one job for each deployment. The runbook in docs/operations.md says what to do.
groups:
  - name: dropgate
    interval: 10s
    rules:
      - alert: DropgateDown
        expr: up{job=~"dropgate.*"} == 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} does not answer"}

      # By path, or the many quick refusals would hide slow purchases.
      - alert: DropgateSlow
        expr: |
          histogram_quantile(0.99, sum by (job, path, le) (rate(dropgate_request_duration_seconds_bucket[1m]))) > 0.5
        for: 30s
        labels: {severity: page}
        annotations: {summary: "p99 of requests that end at the {{ $labels.path }} is {{ $value | humanizeDuration }}"}

      # A refusal is an answer. Only `unavailable` is an error.
      - alert: DropgateErrors
        expr: |
          sum by (job) (rate(dropgate_requests_total{code="unavailable"}[1m]))
            / sum by (job) (rate(dropgate_requests_total{code!="site"}[1m])) > 0.01
        for: 30s
        labels: {severity: page}
        annotations: {summary: "{{ $value | humanizePercentage }} of API requests get 503"}

      - alert: DropgateSiteErrors
        expr: |
          sum by (job) (rate(dropgate_site_responses_total{class="5xx"}[1m]))
            / sum by (job) (rate(dropgate_site_responses_total[1m])) > 0.01
        for: 30s
        labels: {severity: page}
        annotations: {summary: "{{ $value | humanizePercentage }} of the site's requests fail"}

      - alert: DropgateStoreErrors
        expr: sum by (job, store) (increase(dropgate_store_errors_total[30s])) > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "Calls to the {{ $labels.store }} store keep failing"}

      - alert: DropgateTaskFailing
        expr: max by (job, task) (dropgate_task_failing) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A process keeps failing at {{ $labels.task }}"}

      - alert: DropgateQueueLag
        expr: max by (job) (dropgate_queue_age_seconds) > 5
        for: 30s
        labels: {severity: page}
        annotations: {summary: "The oldest order has waited {{ $value | humanizeDuration }} for the ledger"}

      # The audit runs each minute, so this is two in a row.
      - alert: DropgateAuditMismatch
        expr: min by (job, sale) (dropgate_audit_ok) == 0
        for: 90s
        labels: {severity: page}
        annotations: {summary: "The counts of sale {{ $labels.sale }} disagree"}

      - alert: DropgateConnectionsRefused
        expr: increase(dropgate_connections_refused_total[30s]) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is turning connections away"}

      - alert: DropgateHandshakesRefused
        expr: increase(dropgate_handshakes_refused_total[30s]) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has too little CPU for its TLS handshakes"}

      - alert: DropgateMemoryFull
        expr: dropgate_memory_pressure >= 2
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is closing connections to stay within bounds.memory"}

      - alert: DropgateOriginQueueFull
        expr: sum by (job) (increase(dropgate_refusals_total{check="origin"}[30s])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "Requests for the site get 503 because the origins are at their bound"}

      - alert: DropgateRoomStaysOpen
        expr: max by (job) (dropgate_room_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The waiting room has been open for 15 minutes, and {{ $value }} visitors wait"}

      - alert: DropgatePaymentsLapsing
        expr: |
          sum by (job) (increase(dropgate_orders_total{status="expired"}[30m]))
            / sum by (job) (increase(dropgate_orders_total{status=~"paid|expired"}[30m])) > 0.2
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $value | humanizePercentage }} of held orders expire unpaid"}

      - alert: DropgateEventsStuck
        expr: |
          max by (job, sink) (dropgate_events_backlog) > 0
            unless sum by (job, sink) (increase(dropgate_events_total{result="ok"}[1m])) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} events wait for {{ $labels.sink }}, which takes none"}

      - alert: DropgateReloadFailed
        expr: increase(dropgate_reloads_total{result="failed"}[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused a reload and kept its rules"}

      - alert: DropgateRulesDiffer
        expr: max by (job) (count by (job, group) (count by (job, group, hash) (dropgate_config_info))) > 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} different configurations are running"}

      - alert: DropgateFileNotInForce
        expr: dropgate_file_is_current == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} runs other rules than its file has"}

      - alert: DropgateRedisRebuilt
        expr: sum by (job) (increase(dropgate_rebuilds_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Redis lost keys, and they were rebuilt from the ledger"}

      - alert: DropgateMessagesSetAside
        expr: sum by (job) (increase(dropgate_queue_set_aside_total[10m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The order queue held messages that could not be read"}

      - alert: DropgateCertificateExpiring
        # ACME renews with a third of the life left, so at a fifth it has been failing for long.
        expr: >-
          dropgate_certificate_expiry_timestamp_seconds - time()
            < clamp_max(dropgate_certificate_lifetime_seconds / 5, 21 * 86400)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The certificate for {{ $labels.name }} on {{ $labels.instance }} expires soon, or is missing"}

      - alert: DropgateStockLow
        expr: max by (job, sale) (dropgate_stock_left) / max by (job, sale) (dropgate_stock_units) < 0.1
        labels: {severity: info}
        annotations: {summary: "{{ $value | humanizePercentage }} of the stock of sale {{ $labels.sale }} is left"}
