# Save as .github/workflows/deploy.yml. It comments what a pull request would change, and syncs on merge.
# Give the environment `production` a secret KUBECONFIG_YAML, and limit it to the branch main.
name: deploy

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # Where you keep your build of espalier, and its checksum.
  BINARY_URL: https://downloads.example.com/espalier
  BINARY_SHA256: put-the-checksum-here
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
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install espalier
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/espalier" "$BINARY_URL"
          echo "$BINARY_SHA256  $RUNNER_TEMP/espalier" | sha256sum --check
          sudo install "$RUNNER_TEMP/espalier" /usr/local/bin/
      - name: Compare
        # It needs no cluster and no key. Exit status 1 only says that the two differ.
        run: |
          espalier diff --dir . --against "origin/$GITHUB_BASE_REF" -o markdown >"$RUNNER_TEMP/diff.md" || [ $? = 1 ]
          cat "$RUNNER_TEMP/diff.md" >>"$GITHUB_STEP_SUMMARY"
      - name: Comment
        # A fork's token cannot comment; its diff is in the job's summary.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --edit-last --create-if-none --body-file "$RUNNER_TEMP/diff.md"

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
      - name: Install espalier
        run: |
          curl --fail --silent --show-error --location --output "$RUNNER_TEMP/espalier" "$BINARY_URL"
          echo "$BINARY_SHA256  $RUNNER_TEMP/espalier" | sha256sum --check
          sudo install "$RUNNER_TEMP/espalier" /usr/local/bin/
      - name: Sync
        env:
          KUBECONFIG_YAML: ${{ secrets.KUBECONFIG_YAML }}
        run: |
          (umask 077 && printenv KUBECONFIG_YAML >"$RUNNER_TEMP/kubeconfig")
          espalier sync --once --dir . --wait --kubeconfig "$RUNNER_TEMP/kubeconfig"
