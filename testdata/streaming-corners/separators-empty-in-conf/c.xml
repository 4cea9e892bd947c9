<configuration><property><name>mapreduce.output.textoutputformat.separator</name><value></value></property></configuration>
