#!/usr/bin/env bash
# Prints, by package, the share of statements that the tests run, in their clusters' processes too.
# Generated code, benchmarks, examples and the tests' own tools are left out. So is what a process ran before a test killed it.
set -euo pipefail
cd "$(dirname "$0")/../.."
profile=.cache/cover.out
mkdir -p .cache

# Open to all, since tasks run under accounts of their own.
counts=$(mktemp -d /var/tmp/jobtracker-cover-XXXXXX)
trap 'rm -rf "$counts"' EXIT
chmod 1777 "$counts"

CLUSTERTEST_COVERDIR=$counts go test -count=1 -timeout 30m -cover -coverpkg=./... "${@:-./...}" -args -test.gocoverdir="$counts" |
  sed 's/coverage: .*//'
go tool covdata textfmt -i "$counts" -o "$counts/all"
grep -Ev '\.(pb|connect)\.go:|jobtracker/(bench|examples)/|test/' "$counts/all" >$profile

awk -F'[: ]' '
  NR > 1 {
    sub("/[^/]*$", "", $1)
    all[$1] += $3; all["total"] += $3
    if ($4 > 0) { run[$1] += $3; run["total"] += $3 }
  }
  END { for (p in all) printf "%5.1f%%  %s\n", 100 * run[p] / all[p], p }' $profile | sort -k2
echo "To see the lines: go tool cover -html $profile"
