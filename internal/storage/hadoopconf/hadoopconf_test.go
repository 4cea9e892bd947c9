package hadoopconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	name = filepath.Join(dir, name)
	if err := os.WriteFile(name, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	return name
}

const clean = `<?xml version="1.0" encoding="UTF-8"?>
<?xml-stylesheet type="text/xsl" href="configuration.xsl"?>
<!-- a comment -->
<configuration>
  <property>
    <name>
      job.name
    </name>
    <value>café &amp; <![CDATA[<tea>]]></value>
    <description>Any <b>text</b>.</description>
    <final>true</final>
  </property>
  <property><name>separator</name><value>&#9; </value></property>
  <property name="short" value="form"/>
  <property><name>unset</name></property>
</configuration>
`

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := []Property{{"job.name", "café & <tea>", true}, {"separator", "\t ", false}, {"short", "form", false}, {"unset", "", false}}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.Replace(clean, "UTF-8", "UTF-16", 1))
	latin1, _ := charmap.ISO8859_1.NewEncoder().String(strings.Replace(clean, "UTF-8", "ISO-8859-1", 1))
	for name, content := range map[string]string{
		"clean":       clean,
		"CR LF":       strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":         "\ufeff" + clean,
		"blank lines": "\n \n" + strings.ReplaceAll(clean, "\n", "\n\n"),
		"letter case": strings.NewReplacer("property", "Property", "value", "VALUE", "true", "True").Replace(clean),
		"UTF-16":      utf16,
		"Latin-1":     latin1,
	} {
		got, err := ReadFile(write(t, t.TempDir(), "conf.xml", content))
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestTheDeclaredEncodingIsFollowed(t *testing.T) {
	for label, c := range map[string]struct {
		encoding encoding.Encoding
		value    string
	}{
		"ISO-8859-2": {charmap.ISO8859_2, "Łódź"}, "windows-1251": {charmap.Windows1251, "Київ"}, "Shift_JIS": {japanese.ShiftJIS, "東京"},
		"ISO-8859-1": {charmap.ISO8859_1, "Ã©"}, // these bytes are valid UTF-8 too
		"ISO-8859-5": {unicode.UTF8BOM, "Łódź"}, // an editor has saved it again, with a mark
	} {
		content, _ := c.encoding.NewEncoder().String(`<?xml version="1.0" encoding="` + label + `"?><configuration><property name="city" value="` + c.value + `"/></configuration>`)
		if got, err := ReadFile(write(t, t.TempDir(), "conf.xml", content)); err != nil || got[0].Value != c.value {
			t.Errorf("%s: got %+v, %v; want %s", label, got, err, c.value)
		}
	}
}

func TestAPropertyCountsAtAnyDepth(t *testing.T) {
	got, err := ReadFile(write(t, t.TempDir(), "conf.xml", `<configuration><properties><property name="a" value="1"/></properties></configuration>`))
	if err != nil || !slices.Equal(got, []Property{{Name: "a", Value: "1"}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// Hadoop's own core-default.xml has the first, and Ambari's definitions the second.
func TestAPropertyWithNoValueMayHaveOtherElements(t *testing.T) {
	got, err := ReadFile(write(t, t.TempDir(), "conf.xml", `<configuration>
		<property><name>a</name><decription>Unset by default.</decription></property>
		<property><name>b</name><value/><display-name>B</display-name><value-attributes><type>int</type></value-attributes></property></configuration>`))
	if err != nil || !slices.Equal(got, []Property{{Name: "a"}, {Name: "b"}}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestUmasks(t *testing.T) {
	for text, want := range map[string]fs.FileMode{"022": 0o022, " 0077\n": 0o077, "u=rwx,g=rx,o=": 0o027, "a=rx, u=rwx": 0o022} {
		if got, err := ParseUmask(text); got != want || err != nil {
			t.Errorf("%q gave %#o, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "088", "1022", "rwx", "o=t"} {
		if _, err := ParseUmask(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestBadFiles(t *testing.T) {
	for content, want := range map[string]string{
		"":      "no <configuration>",
		"a=b\n": "no <configuration>",
		"<configuration><property name='a' value='\xa3'/></configuration>":                                 "declare its encoding",
		`<?xml version="1.0" encoding="ISO-8859-99"?><configuration/>`:                                     "ISO-8859-99",
		`<configuration><propery><name>a</name><value>1</value></propery></configuration>`:                 "outside any <property>",
		`<configuration><property><name>a</name><vaule>1</vaule></property></configuration>`:               "<vaule> and no <value>",
		`<configuration><property><name>a</name><value>1</value><name>b</name></property></configuration>`: "two <name>",
		`<configuration><property><name>a</name><value>x<b>y</b></value></property></configuration>`:       "inside its <value>",
		`<configuration><property name="a"><property name="b" value="1"/></property></configuration>`:      "holds another",
		"<html/>":                     "<html>",
		"<configuration>\n<property>": "line 2",
		"<configuration/><property/>": "follows the end",
		`<configuration><property><value>1</value></property></configuration>`:                 "no <name>",
		`<configuration><include href="conf.xml"/></configuration>`:                            "include itself",
		`<configuration><include href="gone.xml"/></configuration>`:                            "gone.xml",
		`<!DOCTYPE c [<!ENTITY e SYSTEM "other.xml">]><configuration>&e;</configuration>`:      "entity",
		"<configuration>" + strings.Repeat(" ", maxFileBytes):                                  "larger than",
		strings.Repeat("<configuration>", 20_000) + strings.Repeat("</configuration>", 20_000): "depth",
	} {
		_, err := ReadFile(write(t, t.TempDir(), "conf.xml", content))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "conf.xml") || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%.50q: got %v, want the file's name and %q", content, err, want)
		}
	}
}

func TestSite(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "core-site.xml", `<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
		<xi:include href="hosts.xml"/>
		<xi:include href="optional.xml"><xi:fallback><property name="port" value="8020"/></xi:fallback></xi:include>
		<property name="fixed" value="core" final="true"/><property name="open" value="core"/>
		<property name="url" value=" hdfs://${host}:${port}/${env.TEAM}/${env.UNSET:-x} "/>
		<property name="ping" value="a${pong}"/><property name="pong" value="a${ping}"/>
		<property name="loop" value="a${loop}"/><property name="unknown" value="${nothing}"/>
	</configuration>`)
	write(t, dir, "hosts.xml", `<configuration><property name="host" value="nn"/></configuration>`)
	write(t, dir, "hdfs-site.xml", `<configuration><property name="fixed" value="hdfs"/><property name="open" value="hdfs"/></configuration>`)
	c, err := LoadSite(func(name string) string { return map[string]string{"HADOOP_CONF_DIR": dir, "TEAM": "etl"}[name] })
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"fixed": "core", "open": "hdfs", "url": "hdfs://nn:8020/etl/x", "unknown": "${nothing}", "absent": "",
		"loop": "a${loop}", "ping": strings.Repeat("a", maxSubstitutions+1) + "${pong}",
	} {
		if got := c.Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
