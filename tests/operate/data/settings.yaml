api:
  rate: 100 per minute
  burst: 20
  max_wait: 250ms
  max_waiters: 500
  max_keys: 50000
  refuse_new_keys: true
  observe_only: true
  key:
    client_ip:
      trusted_proxies:
        - 10.0.0.0/8
      header: x-real-ip
      ipv6_prefix: 64
  allow:
    - 192.0.2.0/24
    - 2001:db8::/32
  headers: ietf
  tiers:
    pro:
      rate: 10r/s
      burst: 200
  and:
    daily:
      rate: 1_000/day
      burst: 1000
      every_call: true
      key:
        first:
          - header: x-api-key
          - ip
    everyone:
      rate: 5000/Hour
      burst: 300
      global: true
client:
  attempt_timeout: 1.5s
  limit:
    rate: 0.5/s
    fixed_rate: true
    max_pause: 2min
  retry:
    attempts: 4
    backoff_base: 50ms
    backoff_cap: 5s
    jitter: equal
    budget: false
    budget_ratio: 0.1
    budget_floor: 3/10s
    deadline: 1min 30s
    seed: 7
    max_retry_after: 20s
    repeat: also_refused
    key: global
    max_keys: 100
  breaker:
    failure_ratio: 0.5
    min_calls: 20
    window: 30s
    consecutive_failures: 8
    slow_after: 2s
    slow_ratio: 0.75
    hung_after: 3s
    open_for: 10s
    max_open_for: 5min
    open_jitter: 0.25
    probes: 3
    probe_ratio: 0.6
    probe_timeout: 4s
    observe_only: true
    key: host
    max_keys: 200
