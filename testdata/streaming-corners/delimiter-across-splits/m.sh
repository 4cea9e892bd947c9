echo "split $mapreduce_map_input_start+$mapreduce_map_input_length"
tr '\t\r' '>~'
