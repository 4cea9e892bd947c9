cat >/dev/null
for name in a b c d; do echo "$name=$(printenv $name || echo unset)"; done
