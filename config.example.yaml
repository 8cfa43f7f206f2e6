# Every key of `trueup run --config FILE`. Each is optional, and flags override them.
# A secret is always a file, never a value. A relative path starts at this file's folder.
# The daemon reloads when this file, or one that it names, changes.

repo:
  url: git@git.example.com:ops/fleet.git # or a folder
  ref: main # a branch, tag or commit. Default: the remote's HEAD
  path: kubernetes # the subfolder that is the repository's root
  poll: 30s
  allowedSignersFile: signers # refuse commits that these SSH keys did not sign
  gpgKeysFile: keys.asc # or these GPG keys

# For git, URLs, chart repositories and registries. A host with a port matches only that port.
credentials:
  - host: git.example.com
    sshKeyFile: secrets/deploy-key
    knownHostsFile: known_hosts # default: ~/.ssh/known_hosts
  - host: registry.example.com:5000
    username: ci # without it, downloads send the password as a bearer token
    passwordFile: secrets/registry-token
  - host: cloud-registry.example.com
    username: oauth2accesstoken
    command: [gcloud, auth, print-access-token] # prints a token
  - host: github.example.com
    githubApp:
      id: 1234
      installation: 5678
      keyFile: secrets/app.pem

# With it, the daemon moves the pins that say `update: auto`, and pushes them.
updates:
  every: 5m
  branch: trueup/updates # for a pull request. Default: push to the deployed branch
  author: Robot <robot@example.com>
  signingKeyFile: secrets/robot-key
  credential: {username: robot, passwordFile: secrets/push-token} # default: the one under `credentials`

# Each name is a file in the repository's clusters/. Default: the cluster that kubectl would use.
clusters:
  - name: staging
    kubeconfig: secrets/kubeconfig
    context: staging
    observe: true # only read it, for another cluster's `after`
  - name: prod
    kubeconfig: secrets/kubeconfig
    context: prod
maxClusters: 50 # that one replica drives; other replicas take the rest

ageKeyFile: secrets/age.key # decrypts SOPS files. Default: $SOPS_AGE_KEY_FILE
sops:
  allow: [vault.example.com] # the KMS keys, vaults and PGP keys that SOPS files may use
caFile: private-ca.pem # certificate authorities to trust beside the system's
cacheSize: 2GiB

# With no `listen` or `page`, no port is opened.
listen: 0.0.0.0:8484 # POST /webhook; GET /metrics, /healthz, /readyz
webhookSecretFile: secrets/webhook # without it there is no /webhook
page: 127.0.0.1:8485 # the console, and GET /api/status

# Without it, the console is read-only and open to all who reach it.
login:
  url: https://trueup.example.com # where browsers reach the page
  oidc:
    issuer: https://id.example.com
    clientId: trueup
    clientSecretFile: secrets/oidc # leave it out for a public client
    scopes: [profile, email, groups]
    groupsClaim: groups
  sessionKeyFile: secrets/session # openssl rand -hex 32
  roles:
    - groups: [shop]
      apps: ["shop.*"] # default: all
      clusters: [prod] # default: all
      can: [operate, logs] # and view, approve, delete

notify:
  - type: slack # or teams, webhook
    urlFile: secrets/slack-url
    apps: ["shop.*"] # default: all
    events: [failed, recovered, updated] # and held, deployed
  - type: gitlab # commit statuses; or github, gitea
    tokenFile: secrets/forge-token
    apiUrl: https://git.example.com/api/v4 # default: worked out from repo.url
