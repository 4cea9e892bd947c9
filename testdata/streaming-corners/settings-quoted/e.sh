cat >/dev/null
for name in a b c; do echo "$name=$(printenv $name || echo unset)"; done
