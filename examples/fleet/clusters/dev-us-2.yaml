extends:
  - _dev
  - _us
