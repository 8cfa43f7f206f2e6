extends:
  - _prod
  - _eu
