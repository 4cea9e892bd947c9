import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/**
 * Hadoop's own ResourceManager and two NodeManagers on loopback, each with CPUS containers' room. It
 * writes a client's yarn-site.xml to FILE, answers each newline on stdin with the number of
 * containers in use, and stops with stdin.
 */
public class MiniYarn {
  public static void main(String[] args) throws Exception {
    // The cluster's threads would otherwise keep the JVM alive after a failed start.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, error) -> {
              error.printStackTrace();
              System.exit(1);
            });
    int cpus = Integer.parseInt(args[1]);
    Configuration conf = new YarnConfiguration();
    conf.set("yarn.nodemanager.aux-services", "mapreduce_shuffle");
    conf.set("yarn.nodemanager.aux-services.mapreduce_shuffle.class", "org.apache.hadoop.mapred.ShuffleHandler");
    conf.setInt("mapreduce.shuffle.port", 0);
    conf.setInt("yarn.minicluster.yarn.nodemanager.resource.memory-mb", 1024 * cpus);
    conf.setInt("yarn.nodemanager.resource.cpu-vcores", cpus);
    conf.setBoolean("yarn.nodemanager.disk-health-checker.enable", false);
    conf.set("yarn.scheduler.capacity.root.queues", "default");
    conf.set("yarn.scheduler.capacity.root.default.capacity", "100");
    MiniYARNCluster cluster = new MiniYARNCluster("mini", 2, 1, 1);
    cluster.init(conf);
    cluster.start();
    if (!cluster.waitForNodeManagersToConnect(60_000)) {
      throw new IllegalStateException("the NodeManagers did not connect");
    }

    Configuration site = new Configuration(false);
    for (String name : new String[] {"address", "scheduler.address"}) {
      String key = "yarn.resourcemanager." + name;
      site.set(key, cluster.getConfig().get(key));
    }
    try (OutputStream out = Files.newOutputStream(Paths.get(args[0]))) {
      site.writeXml(out);
    }
    while (System.in.read() >= 0) {
      System.out.println(cluster.getResourceManager().getResourceScheduler().getRootQueueMetrics().getAllocatedContainers());
    }
    cluster.stop();
    System.exit(0);
  }
}
