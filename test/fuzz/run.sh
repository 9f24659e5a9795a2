#!/bin/sh
# run.sh PROGRAM [SECONDS [TARGET...]] fuzzes each target for SECONDS. Without SECONDS, it runs 1000 inputs from a fixed
# seed.
set -eu

program=$1
shift
length="-runs=1000 -seed=1"
if [ $# -gt 0 ]; then
  length=-max_total_time=$1
  shift
fi

# The files are kept in memory, because every input is written to one, and a save waits for the disk.
TMPDIR=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 1' INT TERM
export TMPDIR TAPEFLOW_NUM_THREADS=1
# The check for use after return scans its stack frames after every exception, and most inputs end in an exception.
export ASAN_OPTIONS="detect_stack_use_after_return=0:${ASAN_OPTIONS-}"

targets=${*:-$("$program" --list)}
for target in $targets; do
  echo "== $target"
  mkdir "$TMPDIR/$target"
  "$program" --target="$target" --write-seeds="$TMPDIR/$target"
  # The caps leave room for the 1 GiB of constants that a small GraphDef may have.
  # shellcheck disable=SC2086
  "$program" --target="$target" $length -rss_limit_mb=2560 -malloc_limit_mb=1100 -timeout=20 -print_final_stats=1 \
    -artifact_prefix="$program-$target-" "$TMPDIR/$target"
done
