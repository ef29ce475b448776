name: Nightly fuzzing of other platforms

on:
  schedule:
    - cron: "47 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: arm64, runner: ubuntu-24.04-arm, backend: onnxruntime }
          - { name: web, runner: ubuntu-latest, backend: onnxruntime-web }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Fuzz
        env:
          BACKEND: ${{ matrix.backend }}
        run: ./run fuzz --backend "$BACKEND" --time 30m --seed "$GITHUB_RUN_ID" --out reports/nightly
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && hashFiles('reports/nightly/report.json') != '' }}
        with:
          name: nightly-report-${{ matrix.name }}
          path: reports/nightly
          overwrite: true
