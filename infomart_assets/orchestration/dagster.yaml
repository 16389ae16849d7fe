telemetry:
  enabled: false

# No newsletter form on the first visit.
nux:
  enabled: false

# At the default level, every event of a run is printed in the terminal. The UI has them anyway.
python_logs:
  python_log_level: INFO

# Marks a run as failed when its process never starts, so that the schedule goes on.
run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 60

# A run whose process died is tried again. One that failed with an error waits for its next turn.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

concurrency:
  pools:
    default_limit: 1
    granularity: run
  runs:
    max_concurrent_runs: 3

retention:
  schedule:
    purge_after_days: 7
  sensor:
    purge_after_days: 7
