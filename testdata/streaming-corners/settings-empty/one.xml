<?xml version="1.0"?>
<configuration>
<property><name>d</name><value>one</value></property>
</configuration>
