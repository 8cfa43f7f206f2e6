namespace: web
sources:
  - chart: web
    repo: https://charts.example.com
    valuesFiles:
      - values/web.yaml
      - {path: "values/web-${vars.cluster}.yaml", optional: true}
    values:
      cluster: "${vars.cluster}"
      region: "${vars.region}"
