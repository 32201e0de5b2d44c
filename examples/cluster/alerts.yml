groups:
  - name: agtp-host-cluster
    rules:
      - alert: AgtpClusterLeaderless
        expr: max by (job) (agtp_cluster_leader) == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: No node of the cluster leads, so no request is answered.
          description: Check the database, and then the logs of the nodes.
      - alert: AgtpClusterNodeBehind
        expr: agtp_cluster_lag > 10000
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A follower is far behind, so its takeover would be slow.
          description: Check its disk and its way to the database.
