# Run with `promtool test rules alerts.test.yaml`.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failing app alerts through a change of reason, and the app that waits for it only much later
    interval: 1m
    input_series:
      - {series: 'trueup_app_state{cluster="prod",app="db",state="Degraded",reason="CrashLoop"}', values: 1x2 stale}
      - {series: 'trueup_app_state{cluster="prod",app="db",state="Degraded",reason="ProbeFailing"}', values: _x3 1x70}
      - {series: 'trueup_app_state{cluster="prod",app="web",state="Blocked",reason="WaitingForApp"}', values: 1x70}
      - {series: 'trueup_app_state{cluster="prod",app="dns",state="Healthy"}', values: 1x70}
    alert_rule_test:
      - {alertname: TrueupAppFailing, eval_time: 4m}
      - alertname: TrueupAppFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, app: db}
            exp_annotations: {summary: "db on prod is failing. `trueup status db` gives the cause."}
      - {alertname: TrueupAppWaiting, eval_time: 30m}
      - alertname: TrueupAppWaiting
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: info, cluster: prod, app: web}
            exp_annotations: {summary: web on prod has been waiting for an hour.}

  - name: a change that waits for someone alerts after an hour, and one that waits for a window only after a week
    interval: 1m
    input_series:
      - {series: 'trueup_app_held_since_timestamp_seconds{cluster="prod",app="web",reason="AwaitsApproval",revision="4be1c07"}', values: 60x90}
      - {series: 'trueup_app_held_since_timestamp_seconds{cluster="prod",app="db",reason="OutsideWindow",revision="4be1c07"}', values: -600000x90}
      - {series: 'trueup_app_held_until_timestamp_seconds{cluster="prod",app="db",reason="OutsideWindow",revision="4be1c07"}', values: 90000x90}
      - {series: 'trueup_app_approved_timestamp_seconds{cluster="prod",app="api",approver="on-call (claimed)"}', values: 60x90}
    alert_rule_test:
      - {alertname: TrueupChangeHeld, eval_time: 59m}
      - alertname: TrueupChangeHeld
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, cluster: prod, app: web, reason: AwaitsApproval, revision: 4be1c07}
            exp_annotations: {summary: "4be1c07 of web on prod has been Held (AwaitsApproval) since 1970-01-01 00:01:00 +0000 UTC."}
      - {alertname: TrueupChangeStale, eval_time: 65m}
      - alertname: TrueupChangeStale
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod, app: db, reason: OutsideWindow, revision: 4be1c07}
            exp_annotations: {summary: "db on prod has been Held (OutsideWindow) for over a week, since 1969-12-25 01:20:00 +0000 UTC."}
      - alertname: TrueupChangeApproved
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, cluster: prod, app: api, approver: on-call (claimed)}
            exp_annotations: {summary: "on-call (claimed) let a change of api on prod through at 1970-01-01 00:01:00 +0000 UTC."}
      - {alertname: TrueupChangeApproved, eval_time: 20m}

  - name: a cluster that stays behind and a refused configuration alert
    interval: 1m
    input_series:
      - {series: 'trueup_cluster_behind{cluster="prod"}', values: 1x400}
      - {series: 'trueup_cluster_behind{cluster="staging"}', values: 1x10 0x390}
      - {series: trueup_config_refused, values: 1x10}
    alert_rule_test:
      - {alertname: TrueupClusterBehind, eval_time: 5h}
      - alertname: TrueupClusterBehind
        eval_time: 370m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: prod}
            exp_annotations: {summary: "The newest commit has not reached prod for six hours. `trueup status` says why."}
      - alertname: TrueupConfigRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The configuration file is refused. The daemon runs on the old one, and would not start again.

  - name: a standby replica is no cause for alarm while another drives
    interval: 1m
    input_series:
      - {series: 'trueup_cluster_duty{instance="a",cluster="staging",duty="Driving"}', values: 1x10}
      - {series: 'trueup_cluster_duty{instance="b",cluster="staging",duty="StandingBy"}', values: 1x10}
      - {series: 'trueup_cluster_duty{instance="a",cluster="prod",duty="Failing"}', values: 1x10}
      - {series: 'trueup_cluster_duty{instance="b",cluster="prod",duty="StandingBy"}', values: 1x10}
    alert_rule_test:
      - alertname: TrueupClusterNotDriven
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: prod}
            exp_annotations: {summary: "No replica drives prod, so it gets no commits and no repairs."}

  - name: the daemon's own troubles alert once they last
    interval: 1m
    input_series:
      - {series: trueup_fetch_failing, values: 1x40}
      - {series: trueup_heartbeat_age_seconds, values: 0+60x40}
      - {series: trueup_build_info, values: 1x20 stale}
      - {series: 'trueup_drift_repairs_total{cluster="prod"}', values: 0+1x40}
      - {series: 'trueup_drift_repairs_total{cluster="staging"}', values: 50x40}
    alert_rule_test:
      - {alertname: TrueupFetchFailing, eval_time: 10m}
      - alertname: TrueupFetchFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "New commits are not arriving: fetches fail, or the newest commit is refused."}
      - alertname: TrueupStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: An engine has stopped going round its loop.}
      - alertname: TrueupDriftRecurring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, cluster: prod}
            exp_annotations: {summary: Something on prod keeps changing what git declares.}
      - {alertname: TrueupAbsent, eval_time: 20m}
      - alertname: TrueupAbsent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No trueup is being scraped.}
