extends:
  - _prod
  - _us
