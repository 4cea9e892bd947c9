package hadoopcli

import (
	"archive/zip"
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/storage"
)

const installUsage = "Usage: hadoop install DIR [DEFAULT_FS], where DEFAULT_FS is what hdfs:/// will stand for (DIR/data unless given)"

func runInstall(args []string, stdout, stderr io.Writer) int {
	if len(args) < 1 || len(args) > 2 || strings.HasPrefix(args[0], "-") || strings.HasPrefix(args[len(args)-1], "-") {
		return complain(stderr, exitUsage, installUsage)
	}
	home, err := filepath.Abs(args[0])
	if err != nil {
		return complain(stderr, exitFailed, "hadoop install: %v", err)
	}
	defaultFS := filepath.Join(home, "data")
	if len(args) == 2 {
		defaultFS = args[1]
	}
	root, err := storage.Parse(defaultFS)
	if err == nil {
		err = install(home, root)
	}
	if err != nil {
		return complain(stderr, exitFailed, "hadoop install: %v", err)
	}
	fmt.Fprintln(stderr, printable(fmt.Sprintf("hdfs:/// stands for %s, unless HADOOP_CONF_DIR or %s says otherwise.", root, storage.DefaultFSVariable)))
	fmt.Fprintf(stdout, "export HADOOP_HOME='%s'\nexport PATH=\"$HADOOP_HOME/bin:$PATH\"\n", strings.ReplaceAll(home, "'", `'\''`))
	return 0
}

// install lays out the three files that clients look for in a HADOOP_HOME.
func install(home string, root storage.Path) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	link := filepath.Join(home, "bin", "hadoop")
	jar := filepath.Join(home, "share", "hadoop", "tools", "lib", "hadoop-streaming-"+hadoopVersion+".jar")
	site := filepath.Join(home, "etc", "hadoop", "core-site.xml")
	placeholder, err := placeholderJar()
	if err != nil {
		return err
	}
	// A real Hadoop's files are never replaced. The placeholder shows that the folder is ours.
	if old, _ := os.ReadFile(jar); !bytes.Equal(old, placeholder) {
		if entries, _ := os.ReadDir(home); len(entries) > 0 {
			return fmt.Errorf("%s is not empty: name a new folder", home)
		}
	}
	dirs := []string{filepath.Dir(jar), filepath.Dir(link), filepath.Dir(site)}
	if root.IsLocal() {
		dirs = append([]string{root.Name}, dirs...)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	if err := os.WriteFile(jar, placeholder, 0o666); err != nil {
		return err
	}
	if err := os.WriteFile(site, coreSite(root), 0o666); err != nil {
		return err
	}
	if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(program, link)
}

func placeholderJar() ([]byte, error) {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	err := errors.Join(z.SetComment("jobtracker needs no jar. This one is for clients that look for it."), z.Close())
	return b.Bytes(), err
}

func coreSite(root storage.Path) []byte {
	b := bytes.NewBufferString("<configuration>\n  <property>\n    <name>fs.defaultFS</name>\n    <value>")
	_ = xml.EscapeText(b, []byte(root.String()))
	b.WriteString("</value>\n  </property>\n</configuration>\n")
	return b.Bytes()
}
