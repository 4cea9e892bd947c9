package streaming_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"example.com/jobtracker/internal/hadoop/streaming"
)

// siteFile writes each NAME=VALUE as a property, which is final if the name starts with !.
func siteFile(pairs ...string) string {
	text := "<configuration>"
	for _, pair := range pairs {
		pair, final := strings.CutPrefix(pair, "!")
		name, value, _ := strings.Cut(pair, "=")
		text += fmt.Sprintf("<property><name>%s</name><value>%s</value><final>%t</final></property>", name, value, final)
	}
	return text + "</configuration>"
}

// The numbers are those of the parts that Hadoop 3.4.2 makes.
func TestSiteFilesApplyInHadoopsOrder(t *testing.T) {
	const reduces = "mapreduce.job.reduces="
	three, final := files{"mapred-site.xml": siteFile(reduces + "3")}, files{"mapred-site.xml": siteFile("!mapred.reduce.tasks=3"), "yarn-site.xml": siteFile(reduces + "4")}
	dir := folder(t, files{"two.xml": siteFile(reduces + "2")})
	for _, c := range []struct {
		site    files
		options string
		want    int
		warns   bool
	}{
		{three, "-mapper cat", 3, false},
		{three, "-conf two.xml", 2, false},
		{three, "-D " + reduces, 1, false},
		{files{"core-site.xml": siteFile(reduces + "2"), "mapred-site.xml": siteFile(reduces + "3"), "yarn-site.xml": siteFile(reduces + "4")}, "-mapper cat", 4, false},
		{files{"mapred-site.xml": siteFile(reduces + "${dfs.replication}"), "hdfs-site.xml": siteFile("dfs.replication=5")}, "-mapper cat", 5, false},
		{files{"mapred-site.xml": siteFile(reduces + "3"), "hdfs-site.xml": siteFile(reduces)}, "-mapper cat", 3, false},
		{final, "-numReduceTasks 3", 3, false},
		{final, "-conf two.xml", 3, true},
		{final, "-D " + reduces + "2", 3, true},
		{final, "-numReduceTasks 2", 3, true},
		{final, "-reducer NONE", 3, true},
	} {
		t.Setenv("HADOOP_CONF_DIR", folder(t, c.site))
		command := parse(t, dir, c.options)
		if warns := strings.Contains(strings.Join(command.Warnings, ""), "final in"); command.Config.Reducers != c.want || warns != c.warns {
			t.Errorf("%s with %v: %d reducers, want %d; warnings: %q", c.options, c.site, command.Config.Reducers, c.want, command.Warnings)
		}
	}
}

func TestARealClustersSiteFilesGiveAJobOnlyWhatIsForJobs(t *testing.T) {
	dir := t.TempDir()
	plain := parse(t, dir, "-mapper cat").Job.Settings
	t.Setenv("HADOOP_CONF_DIR", folder(t, files{
		"core-site.xml": siteFile("!fs.defaultFS=hdfs://cluster", "fs.s3a.access.key=SECRET", "fs.s3a.secret.key=SECRET", "fs.s3a.endpoint=store.example",
			"fs.azure.account.key.logs=SECRET", "hadoop.security.group.mapping.ldap.bind.password=SECRET", "hadoop.proxyuser.etl.hosts=*",
			"io.compression.codecs=org.apache.hadoop.io.compress.GzipCodec,com.hadoop.compression.lzo.LzoCodec", "io.file.buffer.size=65536",
			"javax.jdo.option.ConnectionPassword=SECRET", "hadoop.security.sensitive-config-keys=pin$, other", "acme.pin=SECRET",
			"acme.db=postgres://etl:SECRET@db/", "acme.copy=${fs.s3a.secret.key}", "acme.region=north"),
		"hdfs-site.xml": siteFile("dfs.blocksize=128m", "dfs.nameservices=cluster", "dfs.namenode.keytab.file=/etc/nn.keytab"),
		"yarn-site.xml": siteFile("yarn.resourcemanager.ha.enabled=true", "yarn.nodemanager.aux-services=mapreduce_shuffle"),
		"mapred-site.xml": siteFile("mapreduce.framework.name=yarn", "mapreduce.jobhistory.address=${env.NM_HOST:-}", "mapred.job.tracker=local",
			"mapreduce.map.env=HADOOP_MAPRED_HOME=${HADOOP_HOME}", "mapreduce.map.memory.mb=1536", "mapreduce.map.java.opts=-Xmx1g -Dpassword=SECRET",
			"mapreduce.application.framework.path=/apps/${hdp.version}/mapreduce.tar.gz#mr-framework", "mapreduce.job.acl-view-job=*",
			"mapred.output.committer.class=org.apache.hadoop.mapred.DirectFileOutputCommitter", "mapreduce.job.running.map.limit=500",
			"mapreduce.task.local-fs.write-limit.bytes=1000000000", "mapreduce.job.end-notification.url=http://monitor/?job=$jobId",
			"mapreduce.job.map.output.collector.class=org.apache.hadoop.mapred.MapRFsOutputBuffer", "mapreduce.job.node-label-expression=CORE",
			"mapreduce.output.fileoutputformat.compress.codec=com.hadoop.compression.lzo.LzoCodec", "mapreduce.input.fileinputformat.split.maxsize=1"),
	}))
	command := parse(t, dir, "-mapper cat")
	for name, value := range plain {
		if command.Job.Settings[name] == value {
			delete(command.Job.Settings, name)
		}
	}
	want := files{
		"acme.region": "north", "mapreduce.framework.name": "yarn", "mapreduce.map.env": "HADOOP_MAPRED_HOME=${HADOOP_HOME}", "mapreduce.map.memory.mb": "1536",
		"mapreduce.output.fileoutputformat.compress.codec": "com.hadoop.compression.lzo.LzoCodec",
	}
	if diff := cmp.Diff(want, command.Job.Settings); diff != "" || command.Local || len(command.Warnings) > 0 {
		t.Errorf("local: %t, warnings: %q, settings (-want +got):\n%s", command.Local, command.Warnings, diff)
	}
}

func TestAFaultInASiteFileIsTracedToIt(t *testing.T) {
	for _, text := range []string{"<configuration>", siteFile("mapreduce.job.reduces=many"), siteFile("mapreduce.job.encrypted-intermediate-data=true")} {
		site := folder(t, files{"mapred-site.xml": text})
		t.Setenv("HADOOP_CONF_DIR", site)
		if _, err := streaming.Parse(words("-input in ; -output out"), t.TempDir()); streaming.ExitStatus(err) != streaming.ExitInvalid || !strings.Contains(err.Error(), site) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAMissingFolderOfSiteFilesIsRefused(t *testing.T) {
	t.Setenv("HADOOP_CONF_DIR", t.TempDir()+"/typo")
	wantFailure(t, files{"in": "a\n"}, "-mapper cat", "HADOOP_CONF_DIR")
}

func TestProtectionCountsWhereverAJobFindsIt(t *testing.T) {
	const kms = "acl.default:BucketOwnerRead fs.s3a.bucket.b.encryption.algorithm:SSE-KMS fs.s3a.bucket.b.encryption.context: fs.s3a.bucket.b.encryption.key:alias/etl"
	hadoops := siteFile("fs.s3a.encryption.algorithm=SSE-KMS", "fs.s3a.encryption.key=alias/etl", "fs.s3a.acl.default=BucketOwnerRead")
	emrs := []string{"fs.s3.enableServerSideEncryption=true", "fs.s3.serverSideEncryption.kms.keyId=alias/etl", "fs.s3.canned.acl=BucketOwnerRead"}
	for _, c := range []struct {
		site          files
		options, want string
	}{
		{files{"mapred-site.xml": hadoops}, "-mapper cat", kms},
		{files{"emrfs-site.xml": siteFile(emrs...)}, "-mapper cat", kms},
		{nil, "-D " + strings.Join(emrs, " ; -D "), kms},
		{nil, "-D fs.s3n.server-side-encryption-algorithm=AES256", "algorithm:AES256"},
		{nil, "-D fs.s3.bucket.b.enableServerSideEncryption=true", "algorithm:AES256"},
		{files{"emrfs-site.xml": siteFile("fs.s3.enableServerSideEncryption=false", "fs.s3.cse.enabled=false")}, "-mapper cat", "map[]"},
		{files{"emrfs-site.xml": siteFile("fs.s3.cse.enabled=true")}, "-mapper cat", "fs.s3.cse.enabled is not supported"},
	} {
		t.Setenv("HADOOP_CONF_DIR", folder(t, c.site))
		command, err := streaming.Parse(words("-input in ; -output s3://b/out ; "+c.options), t.TempDir())
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(command.Job.Storage.Binding)
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s with %v gave %s, want %s", c.options, c.site, got, c.want)
		}
	}
}

func TestAStorageSettingThatAJobUnsetsIsUnsetInItsTasks(t *testing.T) {
	const keystore = "hadoop.security.credential.provider.path"
	t.Setenv("HADOOP_CONF_DIR", folder(t, files{"core-site.xml": siteFile(keystore + "=jceks://file/etc/ldap.jceks")}))
	job := parse(t, t.TempDir(), "-mapper cat ; -D "+keystore+"=").Job
	config, err := job.Storage.Client(job.Settings, job.Env).HadoopConfig()
	if got := config.Get(keystore); got != "" || err != nil {
		t.Errorf("a task has %q, %v", got, err)
	}
}
