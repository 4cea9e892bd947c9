cat
echo "$a"
