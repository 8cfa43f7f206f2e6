vars: {tier: dev}
overrides:
  web:
    version: 1.1.0
