<?xml version="1.0"?>
<configuration>
<property><name>a</name><value>one</value></property>
<property><name>b</name><value>one</value></property>
</configuration>
