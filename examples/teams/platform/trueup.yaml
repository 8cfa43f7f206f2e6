defaults:
  vars: {domain: example.com}
