# Save as .github/workflows/deploy.yml. It comments what a pull request would change, and syncs on merge.
# In both `uses`, replace OWNER/REPOSITORY with a repository of espalier that has published that release.
# Give the environment `production` a secret KUBECONFIG_YAML, and limit it to the branch main.
name: deploy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # These stand in for flags, in both jobs.
  ESPALIER_NAME: shop
  ESPALIER_NAMESPACE: espalier
  ESPALIER_DEFAULT_NAMESPACE: shop
  ESPALIER_PATH: deploy/prod
  # Follow the Flux, Argo CD and Sync documents under that path, so that one diff covers them all.
  ESPALIER_EXPAND: "true"

jobs:
  diff:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    # So that a late run does not overwrite the comment of a newer one.
    concurrency:
      group: diff-${{ github.ref }}
      cancel-in-progress: true
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          # The diff needs the base branch. It needs no cluster and no key.
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/REPOSITORY@v0.1.0
        with:
          command: diff
          args: --dir .

  sync:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    environment: production
    concurrency: production
    steps:
      - uses: actions/checkout@v5
        with:
          # The history shows whether this commit is older than the one applied.
          fetch-depth: 0
          persist-credentials: false
      - uses: OWNER/REPOSITORY@v0.1.0
        with:
          command: sync
          args: --dir . --wait
          kubeconfig: ${{ secrets.KUBECONFIG_YAML }}
