awk '{ for (i = 0; i < 600; i++) printf "%03d%03d\t%0500d\n", i, i, i }'
