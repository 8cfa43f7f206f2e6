apps: ["*", "!debug-*"]
vars: {tier: prod}
overrides:
  "*": {onFailure: rollback}
  web:
    version: 1.0.0
    values: {replicas: 6}
