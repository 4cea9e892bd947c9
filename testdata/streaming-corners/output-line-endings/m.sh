cat >/dev/null
printf '\357\273\277a\r\nb\rc\r\r\n\nd\te'
