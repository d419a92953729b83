#!/bin/sh
# Sets up, and chooses suites. Each suite is one pytest session; docs/build.md has the details.
set -eu

usage() {
    cat <<'END'
usage: sh build.sh [-i] [-u] [-s] [--generate-report]

  -i, --install      set up, and run nothing; -u and -s set up too
  -u, --unit         unit tests: titancheck's, then upstream torchtitan's
  -s, --smoke        smoke tests: the core and the extended suite; on an accelerator,
                     first its environment, collectives and operators
  --generate-report  also write HTML reports and coverage/ into test_reports/
  -h, --help         show this

  ONLY_CORE_SMOKE, ONLY_EXTENDED_SMOKE, ONLY_UPSTREAM_SMOKE, ONLY_SFT_SMOKE or
  ONLY_HARDWARE_SMOKE =true: -s runs that suite alone
  RUN_TORCHTITAN_UT  true: upstream's unit tests must run; false: leave them out
  TORCHTITAN_DIR     a torchtitan checkout (default: a clone in third_party/)
  PYTHON             the interpreter to use (default: python3 if it has torch, else .venv)
  TIMEOUT_SECONDS    the longest that a suite may take (default: no limit)
END
}

refuse() {
    printf 'error: %s\n' "$*" >&2
    exit 4
}

# Sets $value to true, false or nothing, from the variable that $1 names.
read_switch() {
    eval "value=\${$1:-}"
    case $value in
        [Tt][Rr][Uu][Ee]) value=true ;;
        [Ff][Aa][Ll][Ss][Ee]) value=false ;;
        '') ;;
        *) refuse "$1 is '$value'. It must be true or false." ;;
    esac
}

absolute() {
    case $1 in
        /*) printf '%s' "$1" ;;
        *) printf '%s/%s' "${PWD%/}" "$1" ;;
    esac
}

read_request() {
    install=false unit=false smoke=false html=false
    for option; do
        case $option in
            -i | --install) install=true ;;
            -u | --unit) unit=true ;;
            -s | --smoke) smoke=true ;;
            --generate-report) html=true ;;
            -h | --help) usage && exit 0 ;;
            *) refuse "unknown option '$option'. See 'sh build.sh -h'." ;;
        esac
    done
    $install || $unit || $smoke || refuse "choose -u, -s or -i. See 'sh build.sh -h'."

    only='' suites='core extended'
    for pair in CORE:core EXTENDED:extended UPSTREAM:upstream SFT:sft HARDWARE:hardware; do
        read_switch "ONLY_${pair%:*}_SMOKE"
        if [ "$value" = true ]; then
            [ -z "$only" ] || refuse "$only and ONLY_${pair%:*}_SMOKE are both true. Set only one."
            only=ONLY_${pair%:*}_SMOKE suites=${pair#*:}
        fi
    done
    read_switch RUN_TORCHTITAN_UT
    upstream_unit=$value

    limit=${TIMEOUT_SECONDS:-}
    case $limit in
        0* | *[!0-9]*) refuse "TIMEOUT_SECONDS is '$limit'. It must be a whole number of seconds, 1 or more." ;;
    esac
}

# The suites run from the checkout, so the caller's relative paths are fixed first.
anchor_paths() {
    case ${PYTHON:-} in */*) PYTHON=$(absolute "$PYTHON") ;; esac
    for name in TORCHTITAN_DIR TORCH_NPU_WHEEL_DIR; do
        eval "value=\${$name:-}"
        [ -z "$value" ] || export "$name=$(absolute "$value")"
    done
    rest=${PYTHONPATH:+$PYTHONPATH:} value=''
    while [ -n "$rest" ]; do
        [ -z "${rest%%:*}" ] || value=${value:+$value:}$(absolute "${rest%%:*}")
        rest=${rest#*:}
    done
    [ -z "$value" ] || export PYTHONPATH="$value"
}

is_new_enough() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

# Sets $python to an interpreter that has all that the chosen suites need.
set_up() {
    extras=''
    if [ "$suites" = sft ] && { $smoke || $install; }; then extras=sft; fi
    if [ -n "${PYTHON:-}" ]; then
        is_new_enough "$PYTHON" ||
            refuse "PYTHON is '$PYTHON', which is no Python 3.11 or later. Name one that is, or unset it."
        python=$PYTHON
        "$python" scripts/install.py here ${extras:+"$extras"}
    elif python3 -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null; then
        is_new_enough python3 || refuse "python3 has torch, but is older than 3.11. Set PYTHON to a newer" \
            "one, and TITANCHECK_PYTHON=python3 to test the stack that python3 has."
        python=python3
        "$python" scripts/install.py here ${extras:+"$extras"}
    else
        for python in python3 python3.11 python3.12 python3.13 ''; do
            [ -n "$python" ] || refuse "no Python 3.11 or later is on PATH. Install one, or set PYTHON."
            if is_new_enough "$python"; then break; fi
        done
        [ ! -e .venv/bin/python ] || is_new_enough .venv/bin/python ||
            refuse "$root/.venv holds no Python 3.11 or later. Remove it, or set PYTHON."
        "$python" scripts/install.py venv ${extras:+"$extras"}
        python=$root/.venv/bin/python
    fi
}

# Called first for every suite, so that no earlier result can stand in for this run's.
forget() {
    for file in results.json junit.xml summary.md report.html pytest.html; do
        rm -f "$reports/$1/$file"
    done
}

not_run() {
    forget "$1"
    printf '%s: not run: %s\n' "$1" "$2"
    absent="$absent$1: $2
"
    summary="$summary  $1: not run: $2
"
}

# The first failure decides the exit code.
fail_with() {
    [ "$status" -ne 0 ] || status=$1
}

# suite NAME RANKS PYTHON_ARGUMENTS...: one pytest session, under torchrun if RANKS is above 1.
suite() {
    name=$1 ranks=$2
    shift 2
    forget "$name"
    set -- "$@" --titancheck-out "$reports/$name"
    if $html; then
        set -- -m coverage run --parallel-mode --source=titancheck --data-file="$reports/.coverage" "$@" \
            --titancheck-html --html "$reports/$name/pytest.html" --self-contained-html
    fi
    if [ "$ranks" -gt 1 ]; then
        # torchrun itself needs no device, and a torch-npu without CANN would stop it at import.
        [ -n "${ASCEND_HOME_PATH:-}" ] && autoload=${TORCH_DEVICE_BACKEND_AUTOLOAD:-1} || autoload=0
        set -- env RUN_MODEL_PARALLEL_MULTI_RANK=true TORCH_DEVICE_BACKEND_AUTOLOAD="$autoload" \
            "$python" -m torch.distributed.run --standalone --nproc_per_node="$ranks" "$@"
    else
        set -- "$python" "$@"
    fi
    # INT, as from Ctrl-C: pytest then stops the ranks and writes its reports.
    [ -z "$limit" ] || set -- timeout --foreground --signal=INT --kill-after=30 "$limit" "$@"

    printf '\n=== %s ===\n' "$name"
    code=0
    "$@" || code=$?
    outcome="FAILED with exit code $code"
    case $code in
        0) outcome=passed ;;
        [1-5]) ;;
        124) outcome="FAILED: stopped after TIMEOUT_SECONDS=$limit" code=1 ;;
        *) code=1 ;;
    esac
    if [ -f "$reports/$name/results.json" ]; then
        summary="$summary  $name: $outcome
"
        finished="$finished $name"
    else
        not_run "$name" "it left no results ($outcome)"
        [ "$code" -ne 0 ] || code=3
    fi
    fail_with "$code"
    ! $interrupted || finish
}

# Sets $problem, and fails, if scripts/fetch.py cannot supply $1.
fetch() {
    problem=$("$python" scripts/fetch.py "$1") && return
    ! $interrupted || finish
    return 1
}

cannot_run() {
    printf 'error: %s\n' "$problem" >&2
    not_run "$1" "$problem"
    fail_with 4
}

run_unit() {
    suite unit 1 -m pytest tests/unit
    if [ "$upstream_unit" = false ]; then
        not_run upstream_unit "RUN_TORCHTITAN_UT is false"
    elif fetch torchtitan; then
        suite upstream_unit 1 tests/smoke_tests/upstream/run_unit_tests.py
    elif [ "$upstream_unit" = true ] || [ -n "${TORCHTITAN_DIR:-}" ]; then
        cannot_run upstream_unit
    else
        not_run upstream_unit "$problem"
    fi
}

# Sets $backend, and $devices to the number of local ones, or to 0 where ranks need none of this host's.
find_machine() {
    if ! problem=$("$python" scripts/machine.py); then
        cannot_run environment
        return 1
    fi
    backend=${problem% *} devices=${problem#* }
    case $backend in cuda | npu) ;; *) devices=0 ;; esac
}

# Prints $1, or the number of devices if that is less.
at_most_devices() {
    if [ "$devices" -gt 0 ] && [ "$devices" -lt "$1" ]; then echo "$devices"; else echo "$1"; fi
}

# Fails if the environment does, since all else would then fail for the same cause.
run_hardware() {
    suite environment 1 -m pytest tests/smoke_tests/hardware/test_environment.py
    [ "$code" -eq 0 ] || return 1
    if [ "$devices" -eq 1 ]; then
        not_run collectives "there is one device"
    else
        suite collectives "$((devices ? devices : 2))" -m pytest tests/smoke_tests/hardware/test_collectives.py
    fi
    if [ "$backend" = npu ]; then
        suite operators 1 -m pytest tests/smoke_tests/features/test_emulation.py::test_the_real_operator_agrees
    else
        not_run operators "they are torch-npu's, and the backend is $backend"
    fi
}

run_smoke() {
    find_machine || return 0
    [ -n "$only" ] || [ "$devices" -eq 0 ] || suites="hardware $suites"
    ngpu=${TITANCHECK_NGPU:-}
    [ "$devices" -eq 0 ] || [ "$suites" = sft ] || export TITANCHECK_NGPU="${ngpu:-$devices}"
    for chosen in $suites; do
        case $chosen in
            hardware) run_hardware || return 0 ;;
            core) suite core 1 -m pytest tests/smoke_tests/integration_test.py ;;
            sft) suite sft 1 -m pytest tests/smoke_tests/sft ;;
            extended)
                export TITANCHECK_NGPU="${ngpu:-$(at_most_devices 4)}"
                if fetch torch_npu_wheel; then
                    suite extended 1 -m pytest tests/smoke_tests/features
                else
                    cannot_run extended
                fi
                # In one process, the tests that need four ranks are shown as not run.
                if [ "$(at_most_devices 4)" -eq 4 ]; then ranks=4; else ranks=1; fi
                suite model_parallel "$ranks" -m pytest tests/smoke_tests/model_parallel
                ;;
            upstream)
                export TITANCHECK_NGPU="${ngpu:-$(at_most_devices 8)}"
                if fetch torchtitan; then
                    suite upstream 1 -m pytest tests/smoke_tests/upstream
                else
                    cannot_run upstream
                fi
                ;;
        esac
    done
}

report_as_one() {
    set --
    for name in $finished; do set -- "$@" "$reports/$name"; done
    # Its exit code is the suites' verdict, which $status holds already.
    rm -f "$reports/.merged/report.html" "$reports/machine.html"
    "$python" -m titancheck report "$@" --out "$reports/.merged" >/dev/null || true
    if cp "$reports/.merged/report.html" "$reports/machine.html"; then
        printf '  to attach to a bug: %s\n' "$reports/machine.html"
    else
        fail_with 3
    fi
}

finish() {
    if $html && ! "$python" scripts/coverage_report.py "$reports"; then fail_with 3; fi
    set --
    while IFS= read -r line; do
        [ -z "$line" ] || set -- "$@" --not-run "$line"
    done <<END
$absent
END
    "$python" -m titancheck report --index "$reports" "$@" || fail_with 3
    printf '\n=== summary ===\n%s  reports: %s\n' "$summary" "$reports/README.md"
    case $suites in hardware*) [ -z "$finished" ] || report_as_one ;; esac
    ! $interrupted || exit 2
    exit "$status"
}

read_request "$@"
anchor_paths
CDPATH='' cd -P -- "$(dirname -- "$(readlink -f -- "$0")")"
root=$PWD reports=$PWD/test_reports
set_up
$unit || $smoke || exit 0

status=0 summary='' absent='' finished='' interrupted=false
trap 'interrupted=true' INT TERM
mkdir -p "$reports"
rm -f "$reports"/.coverage "$reports"/.coverage.*
if $unit; then run_unit; fi
if $smoke; then run_smoke; fi
finish
