# The tests that need no reference data, and the self-check. On macOS both run on Metal.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04] # macos-15 is arm64.
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash # With pipefail, so that `tee` can't hide a failure.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: pyproject.toml
      - name: Install
        id: install
        run: make .venv/.development
      - name: Doctor
        run: .venv/bin/rvc-mlx doctor | tee doctor.txt
      - name: Tests
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: make test
      - name: Show what doctor found
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: sed 's/^/    /' doctor.txt >> "$GITHUB_STEP_SUMMARY"
