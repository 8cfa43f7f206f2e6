defaults:
  timeout: 3m
