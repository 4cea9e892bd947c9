cat
cat >&2 <<'END'
r:counter:G,a,1
r:counter: G,a,+2 
r:counter:G,b,-3
r:counter:G,c,1,
r:counter:G,d,1,2
r:counter:G,e, 1
r:counter:G, f,1
reporter:counter:G,g,1
 r:counter:G,h,1
r:counter:G,i,1.0
r:counter:G,j,0
END
