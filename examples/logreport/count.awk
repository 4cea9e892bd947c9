# Reads the Common Log Format, and writes each path with its requests, errors and bytes.
NF < 10 { print FILENAME ": line " FNR " is not in the Common Log Format" >"/dev/stderr"; exit 1 }
{ sub(/\?.*/, "", $7); requests[$7]++; errors[$7] += $9 >= 500; bytes[$7] += $10 }
END { for (path in requests) printf "%s\t%.0f\t%.0f\t%.0f\n", path, requests[path], errors[path], bytes[path] }
