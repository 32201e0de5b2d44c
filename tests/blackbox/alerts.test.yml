# For `promtool test rules`: an hour of two hosts. Every alert fires for one, and none for the other.
rule_files:
  - ../../examples/production/alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="agtp-host", instance="failing"}', values: 0x60}
      - {series: 'agtp_disk_low{job="agtp-host", instance="failing"}', values: 1x60}
      - {series: 'agtp_disk_free_bytes{job="agtp-host", instance="failing"}', values: 1000000000-1000000x60}
      - {series: 'agtp_responses_total{job="agtp-host", instance="failing", status="200"}', values: 0+90x60}
      - {series: 'agtp_responses_total{job="agtp-host", instance="failing", status="503"}', values: 0+10x60}
      - {series: 'agtp_sync_seconds_sum{job="agtp-host", instance="failing"}', values: 0+20x60}
      - {series: 'agtp_sync_seconds_count{job="agtp-host", instance="failing"}', values: 0+100x60}
      - {series: 'agtp_connections_turned_away_total{job="agtp-host", instance="failing"}', values: 0+5x60}
      - {series: 'agtp_parked_agents{job="agtp-host", instance="failing"}', values: 1x60}
      - {series: 'agtp_blocked_runs{job="agtp-host", instance="failing"}', values: 1x60}
      - {series: 'agtp_held_reminders{job="agtp-host", instance="failing"}', values: 1x60}
      - {series: 'agtp_compaction_lacks_room{job="agtp-host", instance="failing"}', values: 1x60}
      - {series: 'agtp_witness_failing{job="agtp-host", instance="failing", witness="w"}', values: 1x60}
      - {series: 'agtp_tenant_broken{job="agtp-host", instance="failing", tenant="a"}', values: 1x60}
      - {series: 'agtp_tenant_state_bytes{job="agtp-host", instance="failing", tenant="a"}', values: 95x60}
      - {series: 'agtp_tenant_quota{job="agtp-host", instance="failing", tenant="a", quota="state_bytes"}', values: 100x60}
      - {series: 'up{job="agtp-host", instance="healthy"}', values: 1x60}
      - {series: 'agtp_disk_low{job="agtp-host", instance="healthy"}', values: 0x60}
      - {series: 'agtp_disk_free_bytes{job="agtp-host", instance="healthy"}', values: 1000000000-1000x60}
      - {series: 'agtp_responses_total{job="agtp-host", instance="healthy", status="200"}', values: 0+99x60}
      - {series: 'agtp_responses_total{job="agtp-host", instance="healthy", status="503"}', values: 0+1x60}
      - {series: 'agtp_sync_seconds_sum{job="agtp-host", instance="healthy"}', values: 0+1x60}
      - {series: 'agtp_sync_seconds_count{job="agtp-host", instance="healthy"}', values: 0+100x60}
      - {series: 'agtp_connections_turned_away_total{job="agtp-host", instance="healthy"}', values: 5x60}
      - {series: 'agtp_parked_agents{job="agtp-host", instance="healthy"}', values: 0x60}
      - {series: 'agtp_blocked_runs{job="agtp-host", instance="healthy"}', values: 0x60}
      - {series: 'agtp_held_reminders{job="agtp-host", instance="healthy"}', values: 0x60}
      - {series: 'agtp_compaction_lacks_room{job="agtp-host", instance="healthy"}', values: 0x60}
      - {series: 'agtp_witness_failing{job="agtp-host", instance="healthy", witness="w"}', values: 0x60}
      - {series: 'agtp_tenant_broken{job="agtp-host", instance="healthy", tenant="a"}', values: 0x60}
      - {series: 'agtp_tenant_state_bytes{job="agtp-host", instance="healthy", tenant="a"}', values: 50x60}
      - {series: 'agtp_tenant_quota{job="agtp-host", instance="healthy", tenant="a", quota="state_bytes"}', values: 100x60}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{instance="failing"}', value: 13}
