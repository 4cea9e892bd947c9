cat >/dev/null
for name in mapreduce_job_name my_odd_name__ mapreduce_output_textoutputformat_separator mapreduce_task_io_sort_factor mapreduce_map_maxattempts mapred_task_is_map mapred_task_partition map_input_start map_input_length; do echo "$name=$(printenv $name || echo unset)"; done
