#!/usr/bin/env bash
# usage: scripts/fuzz.sh SECONDS [NAME,NAME]
# Fuzzes each parser, or those named, for so long. What it learns stays in fuzz/corpus for the next run.
set -euo pipefail
cd "$(dirname "$0")/../fuzz"

seconds=${1:-} only=${2:-} failed=0
[[ $seconds =~ ^[1-9][0-9]*$ ]] || { echo "Give the time for each parser in whole seconds, such as 20." >&2 && exit 2; }

# The versions that the product is built with.
[[ Cargo.lock -nt ../Cargo.lock ]] || cp ../Cargo.lock .
# The parsers are safe Rust, and with no sanitizer they need no nightly compiler.
cargo fuzz build --dev --sanitizer none --target-dir target
binary=target/$(rustc --print host-tuple)/debug/parsers
known=$(env -u PARSER "$binary")

for name in ${only//,/ }; do
    grep -qxF -- "$name" <<<"$known" || { echo "There is no parser $name. These are: ${known//$'\n'/, }." >&2 && exit 2; }
done
chosen=${only:-$known}
for name in ${chosen//,/ }; do
    mkdir -p "artifacts/$name"
    log=artifacts/$name/log
    if PARSER=$name "$binary" "corpus/$name" -artifact_prefix="artifacts/$name/" -max_total_time="$seconds" \
        -max_len=16384 -timeout=10 -rss_limit_mb=1024 -print_final_stats=1 >"$log" 2>&1; then
        printf '%-20s %9s runs\n' "$name" "$(sed -n 's/^stat::number_of_executed_units: *//p' "$log")"
    else
        failed=1
        printf '%-20s FAILED: see fuzz/%s\n' "$name" "$log"
    fi
done
exit $failed
