awk -v split_at="$mapreduce_map_input_start" 'NR == 1 { first = $1 } { last = $1; bytes += length($0) } END { print split_at, NR, first, last, bytes }'
