cat >/dev/null
for name in a b c d e f g h; do echo "$name=$(printenv $name || echo unset)"; done
