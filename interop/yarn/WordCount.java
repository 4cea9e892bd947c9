import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.hadoop.conf.Configured;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Counter;
import org.apache.hadoop.mapreduce.CounterGroup;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.LongSumReducer;
import org.apache.hadoop.util.Tool;
import org.apache.hadoop.util.ToolRunner;

/**
 * Counts the words of INPUT into OUTPUT with two reducers, and prints the job's counters. If the
 * setting "gate" names a folder, a map that reads the word "gate" leaves a file there, named for its
 * container and node, and waits for the file "open".
 */
public class WordCount extends Configured implements Tool {
  public static class Split extends Mapper<LongWritable, Text, Text, LongWritable> {
    @Override
    protected void map(LongWritable offset, Text line, Context context)
        throws IOException, InterruptedException {
      String gate = context.getConfiguration().get("gate");
      for (String word : line.toString().split(" ")) {
        if (gate != null && word.equals("gate")) {
          String name = System.getenv("CONTAINER_ID") + "@" + System.getenv("NM_PORT");
          Files.createFile(Paths.get(gate, name));
          while (!Files.exists(Paths.get(gate, "open"))) {
            Thread.sleep(50);
          }
        }
        context.write(new Text(word), new LongWritable(1));
        context.getCounter("Text", "WORDS").increment(1);
      }
    }
  }

  @Override
  public int run(String[] args) throws Exception {
    Job job = Job.getInstance(getConf(), "word count");
    job.setJarByClass(WordCount.class);
    job.setMapperClass(Split.class);
    job.setReducerClass(LongSumReducer.class);
    job.setNumReduceTasks(2);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(LongWritable.class);
    FileInputFormat.addInputPath(job, new Path(args[0]));
    FileOutputFormat.setOutputPath(job, new Path(args[1]));
    long start = System.nanoTime();
    if (!job.waitForCompletion(true)) {
      return 1;
    }
    System.out.println("MILLIS=" + (System.nanoTime() - start) / 1_000_000);
    for (CounterGroup group : job.getCounters()) {
      for (Counter counter : group) {
        System.out.println(counter.getName() + "=" + counter.getValue());
      }
    }
    return 0;
  }

  public static void main(String[] args) throws Exception {
    System.exit(ToolRunner.run(new WordCount(), args));
  }
}
