import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.crypto.key.KeyProvider;
import org.apache.hadoop.crypto.key.KeyProviderFactory;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;
import org.apache.hadoop.util.ToolRunner;

/**
 * A real HDFS on loopback: two name nodes in high availability, and two data nodes. It takes one
 * order a line on stdin, ends each answer with a line that starts "done", and stops with stdin.
 */
public class Cluster {
  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    conf.set("dfs.ha.tail-edits.period", "1s");
    conf.set("dfs.namenode.safemode.extension", "0");
    conf.set("dfs.heartbeat.interval", "1s");
    conf.set("dfs.namenode.fs-limits.min-block-size", "1048576");
    conf.set("fs.trash.interval", "60");
    conf.set("hadoop.security.key.provider.path", "jceks://file" + new File("keys.jceks").getAbsolutePath());
    KeyProvider keys = KeyProviderFactory.getProviders(conf).get(0);
    keys.createKey("zone", KeyProvider.options(conf));
    keys.flush();
    MiniDFSCluster cluster =
        new MiniDFSCluster.Builder(conf, new File(args[0]))
            .nnTopology(MiniDFSNNTopology.simpleHATopology())
            .numDataNodes(2)
            .build();
    int active = 0;
    cluster.transitionToActive(active);
    cluster.waitActive();
    System.out.printf("done %d %d%n", cluster.getNameNodePort(0), cluster.getNameNodePort(1));

    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = orders.readLine()) != null; ) {
      String[] words = line.split("\t", 2);
      int status = 0;
      switch (words[0]) {
        case "stand-down" -> cluster.transitionToStandby(active);
        case "stop-active" -> cluster.shutdownNameNode(active);
        case "promote-other" -> cluster.transitionToActive(active = 1 - active);
        case "stop-data-node" -> cluster.stopDataNode(0);
        case "erasure-code" -> {
          Path dir = new Path(words[1]);
          cluster.getFileSystem(active).setErasureCodingPolicy(dir, "RS-6-3-1024k");
          cluster.getFileSystem(active).create(new Path(dir, "coded")).close();
        }
        case "encrypt" -> {
          Path dir = new Path(words[1]);
          cluster.getFileSystem(active).createEncryptionZone(dir, "zone");
          cluster.getFileSystem(active).create(new Path(dir, "sub/secret")).close();
        }
        case "leave-open" -> {
          // The name node hears of the first flush in each block, and not of the second.
          String[] nameAndSize = words[1].split("\t");
          FSDataOutputStream file =
              cluster.getFileSystem(active).create(new Path(nameAndSize[0]), true, 4096, (short) 2, 1 << 20);
          for (int i = 0; i < 4; i++) {
            file.write("x".repeat(Integer.parseInt(nameAndSize[1]) / 2).getBytes());
            file.hflush();
          }
        }
        case "fs" -> {
          // Hadoop's own `hadoop fs`, for comparison.
          Configuration client = new Configuration();
          client.set("fs.defaultFS", "hdfs://127.0.0.1:" + cluster.getNameNodePort(active));
          client.set("dfs.replication", "2");
          status = ToolRunner.run(client, new FsShell(), words[1].split("\t"));
        }
        default -> throw new IllegalArgumentException(line);
      }
      System.out.println("done " + (status & 255));
    }
    System.exit(0);
  }
}
