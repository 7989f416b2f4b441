name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          # The older Ubuntu, so that the program runs on an older C library.
          - { runner: ubuntu-22.04, name: linux-x64 }
          - { runner: ubuntu-22.04-arm, name: linux-arm64 }
          - { runner: macos-latest, name: macos-arm64 }
          # With the C runtime inside, so that it needs no redistributable.
          - { runner: windows-latest, name: windows-x64, rustflags: -C target-feature=+crt-static }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    env:
      ARCHIVE: warmbunk-${{ matrix.name }}
      RUSTFLAGS: ${{ matrix.rustflags }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: cargo build --locked --release
      - run: target/release/warmbunk --version
      - name: Pack
        run: |
          mkdir dist
          cp LICENSE README.md target/release
          cd target/release
          if [ "$RUNNER_OS" = Windows ]; then
            7z a "../../dist/$ARCHIVE.zip" warmbunk.exe LICENSE README.md
          else
            tar -czf "../../dist/$ARCHIVE.tar.gz" warmbunk LICENSE README.md
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: dist/*

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum warmbunk-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes warmbunk-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
