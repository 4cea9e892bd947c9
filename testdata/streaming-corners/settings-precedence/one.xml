<?xml version="1.0"?>
<configuration>
<property><name>a</name><value>one</value></property>
<property><name>c</name><value>one</value></property>
<property><name>d</name><value>one</value><final>true</final></property>
<property><name> h </name><value> &lt;1&gt; </value></property>
</configuration>
