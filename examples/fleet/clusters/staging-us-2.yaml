extends:
  - _staging
  - _us
