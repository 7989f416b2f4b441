name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          # The test engines, which take long to compile, and the test model.
          path: ~/.cache/warmbunk
          key: tools-${{ hashFiles('scripts/**') }}
      - run: rustup update stable
      - run: .ci/run

  others:
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    steps:
      # Snapshots and fixtures are compared byte by byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo clippy --locked --bins --tests --examples -- -D warnings
      - run: 'cargo test --locked --lib -- platform:: config::'
      - run: cargo test --locked --test gateway
