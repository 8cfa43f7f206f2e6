each:
  repository: {git: https://git.example.com/shop/deploy.git, ref: main}
  allowSources: [https://charts.example.com/, https://git.example.com/shop/]
serviceAccount: shop/deployer
needs: [access-shop]
vars: {domain: "${vars.domain}"}
