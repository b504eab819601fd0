# Builds the wheels and the sdist, and tests them. A tag vX.Y.Z also gets a draft release on GitHub.
name: release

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
  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: cargo install --locked cargo-deny
      - run: make licenses
      - run: cargo deny check advisories

  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make wheel
      - run: make test-rust
      - name: Run a job on glibc 2.28, with no compiler
        run: |
          docker run --rm --volume "$PWD:/source:ro" --workdir /source almalinux:8 \
            bash -c 'dnf install -y python3.12 && PYTHON=python3.12 .ci/try-install dist/*.whl'
      - name: Run the Python tests on the wheel
        run: |
          .venv/bin/pip install "$(echo dist/*.whl)[train,tables]" --group test
          .venv/bin/pytest --numprocesses 2 --dist worksteal
      # Users choose these packages' versions, so a finding is read but does not stop a release.
      - name: List the advisories of the Python dependencies
        continue-on-error: true
        run: |
          .venv/bin/pip install pip-audit
          .venv/bin/pip-audit
      - name: Build the sdist, and run a job with it
        run: .ci/try-install dist/*.tar.gz
      - uses: actions/upload-artifact@v5
        with:
          name: wheel-${{ matrix.arch }}
          path: dist/*.whl
      - uses: actions/upload-artifact@v5
        if: matrix.arch == 'x86_64'
        with:
          name: sdist
          path: dist/*.tar.gz

  draft:
    if: github.ref_type == 'tag'
    needs: [audit, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
