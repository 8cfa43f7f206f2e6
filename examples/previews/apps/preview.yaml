each:
  pullRequests:
    repo: https://git.example.com/shop/web.git
    forge: gitea
    labels: [preview]
serviceAccount: deployer
vars:
  host: "pr-${each.name}.preview.example.com"
sources:
  - git: https://git.example.com/shop/web.git
    ref: "${each.commit}"
    path: deploy
    envsubst: true
