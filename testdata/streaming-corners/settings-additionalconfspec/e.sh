cat >/dev/null
for name in a b; do echo "$name=$(printenv $name || echo unset)"; done
