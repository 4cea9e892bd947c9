cat >/dev/null
for name in stream_map_streamprocessor mapreduce_job_reduces mapred_mapper_class mapred_input_format_class; do echo "$name=$(printenv $name || echo unset)"; done
