od -An -v -tx1 | tr -d ' \n'
echo
