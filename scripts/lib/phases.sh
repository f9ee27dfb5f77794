# Sourced: runs a script in named phases, and ends it with a table of their results and times.
# The script fails if any phase has.
# shellcheck shell=bash

# A file, so that phases in the background can report too.
phase_results=$(mktemp)
trap print_phases EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# phase NAME COMMAND...: a failure is reported at once, and the script goes on.
# Never call it in a condition or before `||`: bash would then ignore failures inside COMMAND.
phase() {
    local name=$1 began=$SECONDS status result=ok
    shift
    echo "=== $name"
    set +e
    (
        set -e
        # Undoes what bash does to a job in the background, so that Ctrl-C stops that too.
        trap - INT
        "$@"
    )
    status=$?
    set -e
    [ "$status" = 0 ] || result=FAILED
    printf '=== %-6s %s  %s\n' "$result" "$(as_minutes $((SECONDS - began)))" "$name" |
        tee -a "$phase_results"
}

stop_if_a_phase_failed() {
    if grep -q '^=== FAILED' "$phase_results"; then exit 1; fi
}

as_minutes() {
    printf '%3d:%02d' $(($1 / 60)) $(($1 % 60))
}

print_phases() {
    local status=$? result=ok
    if grep -q '^=== FAILED' "$phase_results"; then status=1; fi
    [ "$status" = 0 ] || result=FAILED
    echo
    cat "$phase_results"
    printf '=== %-6s %s  in all\n' "$result" "$(as_minutes "$SECONDS")"
    rm -f "$phase_results"
    exit "$status"
}
