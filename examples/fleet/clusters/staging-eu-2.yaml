extends:
  - _staging
  - _eu
