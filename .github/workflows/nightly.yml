name: Nightly fuzzing

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        kind: [operators, graphs]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # The run's id is a fresh seed that all shards share. Findings are judged after merging.
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}/4
          GRAPHS: ${{ matrix.kind == 'graphs' && '--graphs' || '' }}
        run: |
          ./run test -e nightly -- ${GRAPHS:+"$GRAPHS"} --shard "$SHARD" --seed "$GITHUB_RUN_ID" ||
            [ $? -eq 1 ]
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.kind }}-${{ matrix.shard }}
          path: reports/nightly
          retention-days: 3
          overwrite: true

  report:
    needs: fuzz
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        kind: [operators, graphs]
    env:
      REPORT: nightly-report-${{ matrix.kind }}
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-${{ matrix.kind }}-*
          path: shards

      - name: Merge the shards
        id: merge
        run: |
          status=0
          ./run report shards --out reports/nightly || status=$?
          echo "status=$status" >> "$GITHUB_OUTPUT"
          cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
          [ "$status" -le 1 ]

      - name: Fetch the last night's report
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh run list --workflow "$GITHUB_WORKFLOW" --branch "$GITHUB_REF_NAME" --status completed \
            --limit 14 --json databaseId --jq '.[].databaseId' > earlier-runs
          while read -r id; do
            if gh run download "$id" --name "$REPORT" --dir last-night; then break; fi
          done < earlier-runs

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: ${{ env.REPORT }}
          path: reports/nightly
          overwrite: true

      - name: Fail on anything new
        env:
          MERGE_STATUS: ${{ steps.merge.outputs.status }}
        run: |
          [ -f last-night/report.json ] || exit "$MERGE_STATUS"
          status=0
          ./run compare last-night reports/nightly > changes.txt || status=$?
          cat changes.txt
          { printf '\n## Since the last night\n\n'; sed 's/^/    /' changes.txt; } >> "$GITHUB_STEP_SUMMARY"
          exit "$status"
