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
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/hadoopconf"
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

func jarIn(home string) string {
	return filepath.Join(home, "share", "hadoop", "tools", "lib", "hadoop-streaming-"+hadoopVersion+".jar")
}

// isInstallation reports whether install made a folder, as its placeholder for a jar shows.
func isInstallation(home string) bool {
	jar, _ := os.ReadFile(jarIn(home))
	return home != "" && bytes.Equal(jar, placeholderJar())
}

// install lays out the files that clients look for in a HADOOP_HOME.
func install(home string, root storage.Path) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	bin, jar, site := filepath.Join(home, "bin"), jarIn(home), filepath.Join(home, "etc", "hadoop", "core-site.xml")
	// A real Hadoop's files are never replaced.
	if entries, _ := os.ReadDir(home); len(entries) > 0 && !isInstallation(home) {
		return fmt.Errorf("%s is not empty: name a new folder", home)
	}
	// Nor are settings that were added since, which may be the ones that turn on encryption.
	properties, err := hadoopconf.ReadFile(site)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	edited := slices.ContainsFunc(properties, func(p hadoopconf.Property) bool { return p.Name != "fs.defaultFS" })
	if edited && !slices.Contains(properties, hadoopconf.Property{Name: "fs.defaultFS", Value: root.String()}) {
		return fmt.Errorf("%s has settings of your own: set fs.defaultFS to %s in it yourself, or name the one that it has", site, root)
	}
	dirs := []string{filepath.Dir(jar), bin, filepath.Dir(site)}
	if root.IsLocal() {
		dirs = append([]string{root.Name}, dirs...)
	}
	for _, dir := range dirs {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	if err := os.WriteFile(jar, placeholderJar(), 0o666); err != nil {
		return err
	}
	if !edited {
		if err := os.WriteFile(site, coreSite(root), 0o666); err != nil {
			return err
		}
	}
	for _, program := range programs {
		if err := renameio.Symlink(self, filepath.Join(bin, program)); err != nil {
			return err
		}
	}
	return nil
}

func placeholderJar() []byte {
	var b bytes.Buffer
	z := zip.NewWriter(&b)
	_ = z.SetComment("jobtracker needs no jar. This one is for clients that look for it.") // it is short, and b takes all
	_ = z.Close()
	return b.Bytes()
}

func coreSite(root storage.Path) []byte {
	b := bytes.NewBufferString("<configuration>\n  <property>\n    <name>fs.defaultFS</name>\n    <value>")
	_ = xml.EscapeText(b, []byte(root.String()))
	b.WriteString("</value>\n  </property>\n</configuration>\n")
	return b.Bytes()
}
