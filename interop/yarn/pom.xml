<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars that the programs in this folder run on. Nothing is built from it. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example.com.jobtracker</groupId>
  <artifactId>interop-yarn</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <hadoop>3.4.2</hadoop>
  </properties>
  <dependencies>
    <!-- The unshaded jars, as in a release: the clients, MRAppMaster and MiniYARNCluster. The shaded ones lack the shuffle service. -->
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-minicluster</artifactId>
      <version>${hadoop}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-hdfs-client</artifactId>
      <version>${hadoop}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.hadoop</groupId>
      <artifactId>hadoop-yarn-client</artifactId>
      <version>${hadoop}</version>
    </dependency>
    <!-- MiniYARNCluster uses this and does not declare it. -->
    <dependency>
      <groupId>junit</groupId>
      <artifactId>junit</artifactId>
      <version>4.13.2</version>
    </dependency>
  </dependencies>
</project>
