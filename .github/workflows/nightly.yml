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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The run's id is a fresh seed that all shards share. Findings are judged after merging,
      # so status 1 passes here, if it is opdiff's own: a failed set-up leaves no report.
      - name: Fuzz
        env:
          SHARD: ${{ matrix.shard }}/4
          GRAPHS: ${{ matrix.kind == 'graphs' && '--graphs' || '' }}
        run: |
          status=0
          ./run fuzz --time 1h --out reports/nightly ${GRAPHS:+"$GRAPHS"} \
            --shard "$SHARD" --seed "$GITHUB_RUN_ID" || status=$?
          [ "$status" -le 1 ] && [ -f reports/nightly/report.json ]
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-${{ matrix.kind }}-*
          path: shards

      # Any error here ends the job, or tonight's report would go on without the open findings.
      - name: Fetch the last report
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$REPORT&per_page=100" --jq '
            [.artifacts[] | select(.expired | not)
              | select(.workflow_run.head_repository_id == .workflow_run.repository_id)
              | select(.workflow_run.head_branch == env.GITHUB_REF_NAME)]
            | max_by(.created_at) | .workflow_run.id // empty')
          if [ -n "$run" ]; then gh run download "$run" --name "$REPORT" --dir last-night; fi

      # A fresh seed may not meet them. Those that still fail go into tonight's report.
      - name: Replay its findings
        run: |
          if [ -d last-night ]; then
            ./run replay last-night --out open || [ -f open/report.json ]
          fi

      - name: Merge, and gate on the result
        run: |
          parts=(shards)
          if [ -d open ]; then parts+=(open); fi
          ./run report "${parts[@]}" --out reports/nightly

      - name: Summarize
        if: ${{ !cancelled() && hashFiles('reports/nightly/report.json') != '' }}
        run: |
          cat reports/nightly/summary.md >> "$GITHUB_STEP_SUMMARY"
          if [ -d last-night ]; then
            printf '\n## Since the last report\n\n' >> "$GITHUB_STEP_SUMMARY"
            { ./run compare last-night reports/nightly || true; } | sed 's/^/    /' >> "$GITHUB_STEP_SUMMARY"
          fi

      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && hashFiles('reports/nightly/report.json') != '' }}
        with:
          name: ${{ env.REPORT }}
          path: reports/nightly
          overwrite: true
