# Written by `titancheck init`, and now yours to edit.
.titancheck:
  stage: test
  image: python:3.11
  variables:
    # Where pip gets titancheck: a git URL, or a wheel or folder in this repository.
    # A CI/CD variable of the same name wins.
    TITANCHECK_SOURCE: @SOURCE@
    # A trainer in this checkout is tested, rather than an installed one.
    PYTHONPATH: $CI_PROJECT_DIR
  before_script:
    # On a runner that keeps its Python, pip would keep an older copy with the same version number.
    - python3 -m pip uninstall --yes titancheck
    - python3 -m pip install "${TITANCHECK_SOURCE:?set this CI/CD variable to a git URL or wheel of titancheck}"
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

titancheck-cpu:
  extends: .titancheck
  parallel: 2
  timeout: 30 minutes
  variables:
    GIT_DEPTH: 0
    # A job that reaches its own timeout uploads no artifacts, so the script is stopped earlier.
    RUNNER_SCRIPT_TIMEOUT: 25m
    # A trainer in this repository is held against the merge request's merge base.
    TITANCHECK_AGAINST: @AGAINST@
  rules:
    # With this label, a change of the numbers is shown and passes.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_LABELS =~ /(^|,)numbers-change(,|$)/
      variables:
        TITANCHECK_ACCEPT: "*"
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - python3 -m pip install "titancheck[cpu]"
    # A merged results pipeline also holds the target's newer commits, which are not this request's changes.
    - |
      if [ "$TITANCHECK_AGAINST" = "$CI_MERGE_REQUEST_DIFF_BASE_SHA" ]; then
        export TITANCHECK_AGAINST="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$TITANCHECK_AGAINST}"
      fi
    - titancheck run "out/shards/$CI_NODE_INDEX" --backend cpu --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL"
  artifacts:
    when: always
    paths:
      - out/shards/*/results.json
      - out/shards/**/*.log
      - out/shards/**/repro.sh

# It comments on the merge request if the CI/CD variable GITLAB_TOKEN holds a token with the scope "api".
titancheck-gate:
  extends: .titancheck
  needs: [titancheck-cpu]
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      when: always
  script:
    - titancheck report out/shards --out out/report --title cpu --require parity ${GITLAB_TOKEN:+--comment}
  artifacts:
    when: always
    paths: [out/]
    reports:
      junit: out/report/junit.xml

# A pipeline schedule runs this one.
titancheck-nightly:
  extends: .titancheck
  timeout: 2 hours
  variables:
    RUNNER_SCRIPT_TIMEOUT: 110m
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - python3 -m pip install "titancheck[cpu]"
    - titancheck run out/nightly --backend cpu --require parity
  artifacts:
    when: always
    paths:
      - out/nightly/results.json
      - out/nightly/report.html
      - out/nightly/summary.md
      - out/nightly/junit.xml
      - out/**/*.log
      - out/**/repro.sh

# Searches combinations of features, in another order each night.
titancheck-explore:
  extends: .titancheck
  timeout: 1 hour
  variables:
    RUNNER_SCRIPT_TIMEOUT: 50m
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - python3 -m pip install "titancheck[cpu]"
    - titancheck explore out --backend cpu --minutes 30 --seed "$CI_PIPELINE_IID"
  artifacts:
    when: always
    paths:
      - out/found.py
      - out/results.json
      - out/report.html
      - out/**/*.log

# Keeps the results of the last 200 runs, and draws history.html from them.
titancheck-history:
  extends: .titancheck
  needs:
    - titancheck-nightly
    - job: titancheck-device
      optional: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
      when: always
  cache:
    key: titancheck-history
    paths: [titancheck-history/]
  script:
    - |
      find out -maxdepth 2 -name results.json | while read -r file; do
        install -D "$file" "titancheck-history/$(date -u +%Y%m%d-%H%M%S-%N)/results.json"
      done
      find titancheck-history -mindepth 1 -maxdepth 1 | sort | head -n -200 | xargs -r rm -r
      titancheck report --history titancheck-history --out titancheck-history-page
  artifacts:
    paths: [titancheck-history-page/, titancheck-history/]

# In that schedule, set TITANCHECK_DEVICE to npu or cuda, and give a runner that tag.
# Its Python must have torch and the trainer's dependencies; with a Docker runner, name such an image here.
titancheck-device:
  extends: .titancheck
  tags: [$TITANCHECK_DEVICE]
  timeout: 2 hours
  variables:
    RUNNER_SCRIPT_TIMEOUT: 110m
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $TITANCHECK_DEVICE
  script:
    - python3 -m titancheck run out --backend "$TITANCHECK_DEVICE" --require "$TITANCHECK_DEVICE,parity"
  artifacts:
    when: always
    paths:
      - out/results.json
      - out/report.html
      - out/summary.md
      - out/junit.xml
      - out/**/*.log
      - out/**/repro.sh
    reports:
      junit: out/junit.xml
