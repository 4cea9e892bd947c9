# yaml-language-server: $schema=../docs/job.schema.json
# Run with: jobtracker run -f job.yaml
name: count-words
command: [sh, count.sh]
files: [count.sh]
array: 1-4
max_parallel: 2
cpus: 0.5
memory: 256M
env:
  GREETING: hello
retries: 2
timeout: 10m
