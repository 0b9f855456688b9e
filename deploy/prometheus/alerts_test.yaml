# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: two sidecars that see one dead shard raise one alert
    interval: 1m
    input_series:
      - {series: 'ringside_shard_up{job="app", instance="1", shard="a"}', values: 1 0 0 0}
      - {series: 'ringside_shard_up{job="app", instance="2", shard="a"}', values: 1 0 0 0}
      - {series: 'ringside_shard_up{job="app", instance="1", shard="b"}', values: 1 1 1 1}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 3m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingsideShardDown", alertstate="firing", job="app", severity="critical", shard="a"}', value: 1}

  - name: memory alerts only where there is a limit, and a hot key only where it is not cached
    input_series:
      - {series: 'process_resident_memory_bytes{job="tight"}', values: 95x10}
      - {series: 'ringside_limit{job="tight", name="memory"}', values: 100x10}
      - {series: 'process_resident_memory_bytes{job="free"}', values: 95x10}
      - {series: 'ringside_limit{job="free", name="memory"}', values: 0x10}
      - {series: 'ringside_hottest_key_requests_per_second{job="tight"}', values: 20000x10}
      - {series: 'ringside_events_total{job="tight", event="cache_hit"}', values: 0+600000x20}
      - {series: 'ringside_hottest_key_requests_per_second{job="free"}', values: 20000x10}
      - {series: 'ringside_events_total{job="free", event="cache_hit"}', values: 0x20}
    interval: 30s
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 8m
        exp_samples:
          - {labels: 'ALERTS{alertname="RingsideMemoryHigh", alertstate="firing", job="tight", severity="warning"}', value: 1}
          - {labels: 'ALERTS{alertname="RingsideHotKey", alertstate="firing", job="free", severity="warning"}', value: 1}
