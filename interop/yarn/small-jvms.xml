<?xml version="1.0" encoding="UTF-8"?>
<!-- For WordCount's -conf: JVMs that start quickly, and no attempt that the job does not need. -->
<configuration>
  <property><name>small.jvm</name><value>-Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData</value></property>
  <property><name>yarn.app.mapreduce.am.command-opts</name><value>${small.jvm}</value></property>
  <property><name>mapreduce.map.java.opts</name><value>${small.jvm}</value></property>
  <property><name>mapreduce.reduce.java.opts</name><value>${small.jvm}</value></property>
  <property><name>yarn.app.mapreduce.am.resource.mb</name><value>1024</value></property>
  <property><name>mapreduce.map.memory.mb</name><value>1024</value></property>
  <property><name>mapreduce.reduce.memory.mb</name><value>1024</value></property>
  <property><name>mapreduce.task.io.sort.mb</name><value>10</value></property>
  <property><name>mapreduce.map.speculative</name><value>false</value></property>
  <property><name>mapreduce.reduce.speculative</name><value>false</value></property>
  <property><name>mapreduce.job.reduce.slowstart.completedmaps</name><value>1</value></property>
</configuration>
