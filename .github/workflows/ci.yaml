name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install 1.95 --component clippy,rustfmt && rustup default 1.95
      # The runner's skopeo is too old for the tests. With micromamba, they fetch a newer one.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: .ci/run

  kind:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: go install sigs.k8s.io/kind@v0.30.0 && echo "$(go env GOPATH)/bin" >>"$GITHUB_PATH"
      - run: hack/e2e
      - name: The image is under 30 MB
        run: test "$(docker image inspect ratline:e2e --format '{{.Size}}')" -lt 30000000
