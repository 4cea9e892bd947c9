<?xml version="1.0"?>
<configuration>
<property><name>c</name><value>two</value></property>
<property><name>d</name><value>two</value></property>
</configuration>
