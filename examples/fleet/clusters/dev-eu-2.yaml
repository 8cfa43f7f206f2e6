extends:
  - _dev
  - _eu
