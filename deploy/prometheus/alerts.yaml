# Alert rules for trueup. docs/monitoring.md explains each one.
groups:
  - name: trueup
    rules:
      # The reason is summed away, so that an app which flaps between two reasons still alerts.
      - alert: TrueupAppFailing
        expr: max by (cluster, app) (trueup_app_state{state=~"Degraded|Blocked|RolledBack", reason!="WaitingForApp"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.cluster }} is failing. `trueup status {{ $labels.app }}` gives the cause."

      - alert: TrueupAppWaiting
        expr: max by (cluster, app) (trueup_app_state{state="Progressing"} or trueup_app_state{reason="WaitingForApp"})
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.cluster }} has been waiting for an hour."

      # A window, a soak or a hold with an end opens by itself. Any other gate waits for someone.
      - alert: TrueupChangeHeld
        expr: >
          min by (cluster, app, reason, revision)
            (trueup_app_held_since_timestamp_seconds unless trueup_app_held_until_timestamp_seconds) < time() - 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.revision }} of {{ $labels.app }} on {{ $labels.cluster }} has been Held ({{ $labels.reason }}) since {{ $value | humanizeTimestamp }}."

      - alert: TrueupChangeStale
        expr: min by (cluster, app, reason, revision) (trueup_app_held_since_timestamp_seconds) < time() - 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} on {{ $labels.cluster }} has been Held ({{ $labels.reason }}) for over a week, since {{ $value | humanizeTimestamp }}."

      - alert: TrueupChangeApproved
        expr: max by (cluster, app, approver) (trueup_app_approved_timestamp_seconds) > time() - 900
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.approver }} let a change of {{ $labels.app }} on {{ $labels.cluster }} through at {{ $value | humanizeTimestamp }}."

      - alert: TrueupClusterNotDriven
        expr: max by (cluster) (trueup_cluster_duty) unless on (cluster) trueup_cluster_duty{duty=~"Driving|Observing"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica drives {{ $labels.cluster }}, so it gets no commits and no repairs."

      - alert: TrueupFetchFailing
        expr: trueup_fetch_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "New commits are not arriving: fetches fail, or the newest commit is refused."

      - alert: TrueupUpdatesFailing
        expr: trueup_update_failures > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Some pins cannot be moved or pushed. The log says why."

      - alert: TrueupClusterBehind
        expr: max by (cluster) (trueup_cluster_behind) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "The newest commit has not reached {{ $labels.cluster }} for six hours. `trueup status` says why."

      - alert: TrueupConfigRefused
        expr: trueup_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The configuration file is refused. The daemon runs on the old one, and would not start again."

      - alert: TrueupDriftRecurring
        expr: sum by (cluster) (increase(trueup_drift_repairs_total[30m])) > 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Something on {{ $labels.cluster }} keeps changing what git declares."

      - alert: TrueupStalled
        expr: trueup_heartbeat_age_seconds > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "An engine has stopped going round its loop."

      - alert: TrueupAbsent
        expr: absent(trueup_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No trueup is being scraped."
