# Rules are summed by job, so that a hundred sidecars that see one dead shard raise one alert.
groups:
  - name: ringside
    rules:
      - alert: RingsideShardDown
        expr: count by (job, shard) (ringside_shard_up == 0)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} is down for {{ $value }} proxies"
          description: "Its keys fail, and the others are served. `ringside status` gives the reason."
      - alert: RingsideNotReady
        expr: count by (job) (ringside_ready == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} proxies do not know where keys are"
          description: "`ringside check` tests the config against the shards."
      - alert: RingsideRequestsFailing
        expr: >
          sum by (job, shard) (rate(ringside_shard_failures_total[5m]))
          / sum by (job, shard) (rate(ringside_shard_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} leaves {{ $value | humanizePercentage }} of requests unanswered"
          description: "Look for slow commands in `ringside status`, and at the network."
      - alert: RingsideErrorReplies
        expr: >
          sum by (job, shard) (rate(ringside_shard_error_replies_total[5m]))
          / sum by (job, shard) (rate(ringside_shard_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} answers {{ $value | humanizePercentage }} of requests with an error"
          description: "INFO errorstats on the shard says which. OOM means that it is full."
      - alert: RingsideShardSlow
        expr: >
          histogram_quantile(0.99, sum by (job, shard, le) (rate(ringside_shard_latency_seconds_bucket{class!="blocking"}[5m]))) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} has a p99 of {{ $value | humanizeDuration }}"
          description: "`ringside status` names slow commands and hot keys, and `ringside bigkeys` big ones."
      - alert: RingsideBreakerFlapping
        expr: max by (job, shard) (increase(ringside_shard_breaker_trips_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} keeps going down"
          description: "A command that outlasts `timeout`, or a lossy network, does this."
      - alert: RingsideHotKey
        expr: max by (job) (ringside_hottest_key_requests_per_second - ignoring (event) rate(ringside_events_total{event="cache_hit"}[1m])) > 10000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "One key gets {{ $value | humanize }} requests a second through one proxy"
          description: "`ringside top` names it. A cache rule with `local` takes it off its shard."
      - alert: RingsideClientsRefused
        expr: sum by (job, event) (rate(ringside_events_total{event=~"turned_away|dropped|rate_rejected"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients are meeting a limit: {{ $labels.event }}"
          description: "`ringside status` shows the busiest clients. See limits and rate_limits."
      - alert: RingsideMemoryHigh
        expr: max by (job) (process_resident_memory_bytes / ignoring (name) (ringside_limit{name="memory"} > 0)) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A proxy uses {{ $value | humanizePercentage }} of its memory limit"
          description: "`ringside status` shows the clients that hold buffers."
      - alert: RingsideConfigRefused
        expr: count by (job) (ringside_config_applied == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} proxies have refused their new config"
          description: "They serve by the earlier one, but may not start again. The log says why."
      - alert: RingsidePlacementPending
        expr: max by (job) (ringside_placement_pending) == 1 unless max by (job) (ringside_placement_resharding) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The config has differed from the placement in force for an hour"
          description: "Run `ringside reshard`, or put the config back."
      - alert: RingsideReshardFailed
        expr: max by (job) (ringside_reshard_failed * (ringside_placement_pending + ringside_placement_resharding)) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A reshard has failed"
          description: "`ringside status` on the proxy that ran it says why."
