package streaming

// Usage describes the command line.
const Usage = `Run a Hadoop Streaming job, with Hadoop's own options.

Usage:
  jobtracker streaming -input PATH... -output FOLDER [options]

Example:
  jobtracker streaming -files map.py -input logs -output counts -mapper map.py -reducer 'uniq -c'

Options, in any order:
  -input PATH...          files, folders or globs; local, s3:// or hdfs://; may be repeated
  -output FOLDER          must not exist
  -mapper COMMAND         no shell runs it; for a pipeline use sh -c '...'
  -combiner COMMAND       runs on each map's sorted output
  -reducer COMMAND        or aggregate, or NONE for no reduce stage
  -numReduceTasks N       default 1; 0 writes each map's output unsorted
  -D NAME=VALUE           a Hadoop setting, under its old or new name
  -conf FILE.xml          settings in Hadoop's XML format
  -files PATH[#ALIAS],... files to place in each task's folder
  -archives PATH[#ALIAS],...  zip, jar, tar or compressed tar files to unpack there
  -cmdenv NAME=VALUE      an environment variable for the commands
  -inputformat CLASS      TextInputFormat (default), KeyValueTextInputFormat or NLineInputFormat
  -outputformat CLASS     TextOutputFormat (default) or NullOutputFormat
  -partitioner CLASS      HashPartitioner (default) or KeyFieldBasedPartitioner
  -io FRAMING             text (default), keyonlytext, rawbytes or typedbytes
  -lazyOutput             write no part file that would be empty
  -fs URI                 the file system of paths that name none
  -jt local               use the local runner even if servers are configured
  -background             submit the job and do not wait
  -verbose                print the job's settings, without values that could be secrets
  -help                   print this text

-file, -cacheFile, -cacheArchive, -jobconf and -dfs work too.

Exit status: 0 success, 1 bad usage or a failed job, 2 a file not found, 3 invalid settings,
5 refused (as for missing input or existing output), 6 interrupted.
`
