name: ci

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}-${{ github.event_name }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

defaults:
  run:
    shell: bash

jobs:
  test:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: amd64
            runner: ubuntu-24.04
            # The corpus is third-party data, which this repository does not hold.
            command: .ci/run --no-corpus
          - name: amd64, Kubernetes 1.30
            runner: ubuntu-24.04
            command: LAB_KUBERNETES=1.30 .ci/test
          - name: arm64
            runner: ubuntu-24.04-arm
            # The other groups need servers, such as Vault, that conda-forge may not build for arm64.
            command: ".ci/test --bin espalier && .ci/test --test cluster -- once:: rollouts:: demo:: tutorial::"
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    container:
      # Debian, since Ubuntu has Chromium only as a snap. The Rust is the oldest that is supported.
      image: rust:1.95-bookworm
      # Some tests make user and mount namespaces, which Docker and Ubuntu 24.04 allow only with privileges.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Own the checkout
        # Git refuses a repository that belongs to another user.
        run: chown -R "$(id -u)" .
      - name: Fetch a control plane
        if: runner.arch == 'ARM64'
        run: .github/scripts/arm64-plane
      - name: Test
        run: ${{ matrix.command }}
