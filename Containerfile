# An image for CI jobs: espalier and its renderers, with a shell and git. It runs the agent too, but
# `cargo lab release` makes a smaller one for that.
#
#   docker build -f Containerfile -t espalier:0.1.0 .
#
# Pass --build-arg to take the three base images from a registry of your choice, or to pin them by digest.
ARG RUST_IMAGE=rust:1-bookworm
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /out

# The builds that the tests run.
FROM ${MICROMAMBA_IMAGE} AS renderers
RUN micromamba create --yes --override-channels --channel conda-forge --prefix /tmp/renderers \
    kustomize=5.8.1 kubernetes-helm=4.2.0 go-sops=3.13.1

FROM ${BASE_IMAGE}
# git is for a job's script and for credential helpers; tini reaps what they leave behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home espalier \
    && install -d -o espalier -g espalier /var/cache/espalier
COPY --from=renderers /tmp/renderers/bin/kustomize /tmp/renderers/bin/helm /tmp/renderers/bin/sops /usr/local/bin/
COPY --from=build /out/bin/espalier /usr/local/bin/
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["tini", "--", "espalier"]
