# Copy this to .github/workflows/ in the repository that trueup follows. It needs no cluster.
#
# Set the repository variables TRUEUP_URL and TRUEUP_SHA256 to the address and digest of the tarball
# that `make dist` builds. The runner has helm and kustomize.
name: trueup

on:
  pull_request:
  # A push to the deployed branch fills the cache that every new pull request starts from.
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: trueup-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  review:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the diff needs the base commit
          persist-credentials: false

      - name: Install trueup
        env:
          URL: ${{ vars.TRUEUP_URL }}
          SHA256: ${{ vars.TRUEUP_SHA256 }}
        working-directory: ${{ runner.temp }}
        run: |
          curl --fail --silent --show-error --location --output trueup.tar.gz "$URL"
          echo "$SHA256  trueup.tar.gz" | sha256sum --check
          mkdir trueup
          tar -C trueup --strip-components 1 -xzf trueup.tar.gz
          echo "$PWD/trueup/bin" >>"$GITHUB_PATH"

      # Pull requests read their own cache and their base branch's, and write only their own.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/trueup
          key: trueup-${{ github.sha }}
          restore-keys: trueup-

      - name: Check and diff every cluster
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.sha }}
        run: |
          trueup check
          # 1 only means that there is a difference.
          trueup diff --base "$BASE" -o markdown >"$RUNNER_TEMP/diff.md" || (($? == 1))
          cat "$RUNNER_TEMP/diff.md" >>"$GITHUB_STEP_SUMMARY"

      - name: Comment
        # A fork's token cannot write. Its diff is in the job's summary.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          RUN: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          # A comment holds 65,536 characters.
          if (($(wc -c <"$RUNNER_TEMP/diff.md") > 65000)); then
            echo "The diff is too long for a comment. It is in [the job's summary]($RUN)." >"$RUNNER_TEMP/diff.md"
          fi
          gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/diff.md" --edit-last --create-if-none
