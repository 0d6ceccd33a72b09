name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release from its commit.
          fetch-depth: 0
      # The tests install Debian's packages, and need root for namespaces, mounts, cgroups and loop devices.
      - name: Run .ci/run on Debian
        run: |
          docker run --rm --init --privileged --env CI \
            --volume /dev:/dev --volume /tmp --volume "$PWD:/trainyard" --workdir /trainyard \
            rust:1.95-bookworm sh -ec '
              rustup component add clippy rustfmt
              curl -fsSL -o /usr/local/bin/micromamba \
                https://github.com/mamba-org/micromamba-releases/releases/latest/download/micromamba-linux-64
              chmod +x /usr/local/bin/micromamba
              git config --global safe.directory /trainyard
              .ci/run'

  mac-client:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Test the client
        run: scripts/test-client
