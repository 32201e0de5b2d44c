# Alert rules for Prometheus. They expect the scrape job to be named agtp-host.
groups:
  - name: agtp-host
    rules:
      - alert: AgtpHostDown
        expr: up{job="agtp-host"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Prometheus cannot reach the host.
          description: Read its log. A host whose store cannot write exits with 1.
      - alert: AgtpDiskFull
        expr: agtp_disk_low == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The host refuses new work for lack of disk.
          description: Grow the disk, or archive old records.
      - alert: AgtpDiskFilling
        expr: predict_linear(agtp_disk_free_bytes[6h], 24 * 3600) < 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: At this rate the store's disk is full within a day.
          description: Grow the disk, or archive old records.
      - alert: AgtpServerErrors
        expr: >-
          sum without (status) (rate(agtp_responses_total{status=~"5.."}[5m]))
          / sum without (status) (rate(agtp_responses_total[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Over 5% of responses have a status from 500.
          description: Find those records in the console. Each names its agent and reason.
      - alert: AgtpSlowSyncs
        expr: rate(agtp_sync_seconds_sum[5m]) / rate(agtp_sync_seconds_count[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A sync takes over 100 ms, and every response waits for one.
          description: Look for other work on the store's disk.
      - alert: AgtpConnectionsTurnedAway
        expr: rate(agtp_connections_turned_away_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The host is at a limit on connections.
          description: Find who opens them, or raise [limits] connections.
      - alert: AgtpAgentsParked
        expr: agtp_parked_agents > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: Agents crashed too often, and answer 503.
          description: Mend the handler, and run agtp-host agent restart NAME.
      - alert: AgtpRunsBlocked
        expr: agtp_blocked_runs > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Runs wait for an operator.
          description: Run agtp-host run list --status blocked, and resume or cancel each.
      - alert: AgtpRemindersHeld
        expr: agtp_held_reminders > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Reminders cannot fire.
          description: Run agtp-host check, and look for an escalation to the operator.
      - alert: AgtpCompactionLacksRoom
        expr: agtp_compaction_lacks_room == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A compaction waits for free disk, so erased bytes may remain.
          description: Free enough for one more copy of the live state.
      - alert: AgtpWitnessFailing
        expr: agtp_witness_failing == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A witness is not cosigning the log.
          description: The host's log says whether it is down or has refused.
      - alert: AgtpTenantBroken
        expr: agtp_tenant_broken == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A tenant's code cannot be loaded, so its agents answer 503.
          description: "`agtp-host tenant show` has the cause."
      - alert: AgtpTenantStateFilling
        expr: agtp_tenant_state_bytes / ignoring (quota) agtp_tenant_quota{quota="state_bytes"} > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A tenant has used over 90% of its quota of state.
          description: Have it remove some, or raise the quota with `agtp-host tenant set`.
