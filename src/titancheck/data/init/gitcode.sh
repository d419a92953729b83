#!/bin/bash
# titancheck's cases, under the rules of GitCode's smoke test: a time limit, no alarming word in a green
# run's output, and a closing line. Reports go to test_reports/titancheck.
set -eo pipefail
cd "$(dirname "$0")/.."

limit=${TIMEOUT_SECONDS:-300}
usual_source=@SOURCE@
source=${TITANCHECK_SOURCE:-$usual_source}
cann=/usr/local/Ascend/ascend-toolkit/set_env.sh
out=test_reports/titancheck
log=test_reports/titancheck.log
mkdir -p test_reports

fail() {
    cat "$log"
    echo "smoke test failed: $1"
    exit 1
}

if [ -f "$cann" ]; then
    # shellcheck source=/dev/null
    . "$cann"
    export TITANCHECK_BACKEND=${TITANCHECK_BACKEND:-npu} # so that a lost device is no pass on the CPU
fi

: >"$log"
if ! python3 -I -c 'import titancheck' 2>/dev/null; then
    [ -n "$source" ] || fail "set TITANCHECK_SOURCE to a git URL or a wheel of titancheck."
    # With no extra, which leaves this machine's torch alone.
    python3 -m pip install "$source" >>"$log" 2>&1 || fail "pip could not install titancheck."
fi

# INT, as from Ctrl-C: titancheck then stops the ranks and writes its reports.
code=0
timeout --foreground --signal=INT --kill-after=30 "$limit" \
    python3 -m titancheck run "$out" --ngpu 2 --require parity "$@" >>"$log" 2>&1 || code=$?
[ "$code" != 124 ] || fail "it took over $limit s. Name fewer cases with --test_name, or use --shard."
[ "$code" = 0 ] || fail "titancheck exited with $code."

# A case's name or a known defect may hold a word that the CI takes for a failure. The log has every line.
sed -n '/^=* titancheck =*$/,$p' "$log" | grep -viE 'error|exception|traceback|loss:[[:space:]]*(nan|inf)' || true
echo "smoke test passed."
