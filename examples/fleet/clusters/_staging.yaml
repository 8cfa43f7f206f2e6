vars: {tier: staging}
overrides:
  web:
    version: 1.1.0
    values: {replicas: 2}
