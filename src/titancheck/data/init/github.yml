# Written by `titancheck init`, and now yours to edit. Make "gate" the required check.
name: titancheck

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: titancheck-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Where pip gets titancheck: a git URL, or a wheel or folder in this repository.
  TITANCHECK_SOURCE: @SOURCE@
  # A trainer in this checkout is tested, rather than an installed one.
  PYTHONPATH: ${{ github.workspace }}

jobs:
  cpu:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          fetch-depth: 0 # for the merge base
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
          pip install "titancheck[cpu]"
      - name: Run
        env:
          # A trainer in this repository is held against the pull request's merge base.
          TITANCHECK_AGAINST: @AGAINST@
          # With this label, a change of the numbers is shown and passes.
          TITANCHECK_ACCEPT: ${{ contains(github.event.pull_request.labels.*.name, 'numbers-change') && '*' || '' }}
        run: titancheck run out --backend cpu --shard ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: titancheck-shard-${{ matrix.shard }}
          overwrite: true
          path: |
            out/results.json
            out/**/*.log
            out/**/repro.sh

  gate:
    needs: cpu
    # A required check that is skipped counts as passed, so this runs whatever became of the shards.
    if: always() && github.event_name != 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
      - uses: actions/download-artifact@v7
        with:
          pattern: titancheck-shard-*
          path: out/shards
      - name: Merge and report
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # The token of a pull request from a fork cannot comment.
          COMMENT: ${{ github.event.pull_request.head.repo.full_name == github.repository && 'yes' || '' }}
        run: titancheck report out/shards --out out/report --title cpu --require parity --job-summary --annotations ${COMMENT:+--comment}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: titancheck-report
          overwrite: true
          path: out
      - name: Refuse results that an earlier attempt left
        if: needs.cpu.result != 'success'
        run: exit 1

  nightly:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
          pip install "titancheck[cpu]"
      - name: Run
        run: titancheck run out --backend cpu --require parity
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: titancheck-nightly
          overwrite: true
          path: |
            out/results.json
            out/report.html
            out/summary.md
            out/junit.xml
            out/**/*.log
            out/**/repro.sh

  # Searches combinations of features, in another order each night.
  explore:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: |
          pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
          pip install "titancheck[cpu]"
      - name: Explore
        run: titancheck explore out --backend cpu --minutes 30 --seed "$GITHUB_RUN_NUMBER"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: titancheck-explore
          overwrite: true
          path: |
            out/found.py
            out/results.json
            out/report.html
            out/**/*.log

  # Keeps the results of the last 200 runs, and draws history.html from them.
  history:
    needs: [nightly, device]
    if: always() && github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
      - uses: actions/cache@v5
        with:
          path: titancheck-history
          key: titancheck-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: titancheck-history-
      - uses: actions/download-artifact@v7
        with:
          pattern: titancheck-{nightly,device}
          path: tonight
      - name: Add tonight's results
        run: |
          find tonight -maxdepth 2 -name results.json | while read -r file; do
            install -D "$file" "titancheck-history/$(date -u +%Y%m%d-%H%M%S-%N)/results.json"
          done
          find titancheck-history -mindepth 1 -maxdepth 1 | sort | head -n -200 | xargs -r rm -r
          titancheck report --history titancheck-history --out titancheck-history-page
      - uses: actions/upload-artifact@v6
        with:
          name: titancheck-history
          overwrite: true
          path: |
            titancheck-history-page
            titancheck-history

  # Set the repository variable TITANCHECK_DEVICE to npu or cuda, and give a runner that label.
  # Its Python must have torch and the trainer's dependencies. Pull requests never reach it.
  device:
    if: github.event_name != 'pull_request' && vars.TITANCHECK_DEVICE != ''
    runs-on: [self-hosted, "${{ vars.TITANCHECK_DEVICE }}"]
    timeout-minutes: 120
    env:
      DEVICE: ${{ vars.TITANCHECK_DEVICE }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install
        # pip would keep last night's copy, if the new source has the same version number.
        run: |
          python3 -m pip uninstall --yes titancheck
          python3 -m pip install "${TITANCHECK_SOURCE:?set this repository variable to a git URL or wheel of titancheck}"
      - name: Run
        run: python3 -m titancheck run out --backend "$DEVICE" --require "$DEVICE,parity"
      - name: Report
        if: always()
        run: python3 -m titancheck report out --title "$DEVICE" --job-summary --annotations
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: titancheck-device
          overwrite: true
          path: |
            out/results.json
            out/report.html
            out/summary.md
            out/junit.xml
            out/**/*.log
            out/**/repro.sh
