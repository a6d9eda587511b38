# A tag such as v1.2.3 publishes a release. A run by hand is a rehearsal: it builds and tries everything, and publishes nothing.
name: release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      image: ${{ steps.name.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag, and name the image
        id: name
        run: |
          version=$(sed -n '/^version = /{s/.*"\(.*\)"/\1/p;q}' Cargo.toml)
          if [[ $GITHUB_EVENT_NAME == push && $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::the tag is $GITHUB_REF_NAME, but Cargo.toml has the version $version"
            exit 1
          fi
          # An image's name has no capitals, and its tag no plus sign.
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}:${version//+/_}" >>"$GITHUB_OUTPUT"

  test:
    needs: version
    uses: ./.github/workflows/ci.yml

  build:
    name: build ${{ matrix.arch }}
    needs: version
    strategy:
      matrix:
        include:
          - arch: amd64
            runner: ubuntu-24.04
          - arch: arm64
            runner: ubuntu-24.04-arm
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # bubblewrap makes a user namespace, which Docker and Ubuntu 24.04 allow only with privileges.
      options: --privileged --init
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Own the checkout
        # Git refuses a repository that belongs to another user.
        run: chown -R "$(id -u)" .
      - run: .ci/setup
      - name: Fetch a control plane
        if: matrix.arch == 'arm64'
        run: .github/scripts/arm64-plane
      - run: cargo lab release --out dist --image "$IMAGE"
      - run: cargo lab try-release dist
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error
          retention-days: 7

  # The only job that may write. It compiles nothing, so no dependency's code runs beside its token.
  publish:
    if: github.event_name == 'push'
    needs: [version, test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.image }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: built
      - name: Merge the files
        run: .github/scripts/merge-release dist built/amd64 built/arm64
      - name: Log in to the registry
        env:
          TOKEN: ${{ github.token }}
        run: skopeo login --username "$GITHUB_ACTOR" --password-stdin "${IMAGE%%/*}" <<<"$TOKEN"
      - name: Push the image
        run: .github/scripts/push-image "$IMAGE" dist/espalier-image-{amd64,arm64}.tar
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          prerelease=false
          if [[ ${GITHUB_REF_NAME%%+*} == *-* ]]; then prerelease=true; fi
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --prerelease="$prerelease" --title "$GITHUB_REF_NAME" \
            --notes "The image is \`$IMAGE\`. [The changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md) says what is new."
