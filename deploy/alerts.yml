# These alerting rules are for Prometheus. They expect it to scrape /metrics in a job named "gputide".
groups:
  - name: gputide
    rules:
      - alert: GputideDown
        expr: up{job="gputide"} == 0 or gputide_healthy == 0
        for: 2m
        annotations:
          summary: Nothing is being planned. /healthz says why.
      - alert: GputideHostOffline
        expr: gputide_hosts_offline > 0
        for: 15m
        annotations:
          summary: A host does not report. The Health page names it.
      - alert: GputideMessagesUnsent
        expr: gputide_unsent_messages > 0
        for: 30m
        annotations:
          summary: Notices are not going out. The Health page has the cause.
