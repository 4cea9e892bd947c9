package hadoopconf

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
)

const (
	maxFileBytes = 16 << 20
	maxFiles     = 64 // one file and all that it includes
)

// element is any XML element of a configuration file.
type element struct {
	XMLName  xml.Name
	Attrs    []xml.Attr `xml:",any,attr"`
	Text     string     `xml:",chardata"`
	Children []element  `xml:",any"`
}

func (e element) is(name string) bool { return strings.EqualFold(e.XMLName.Local, name) }

// field is the text of a child, or else of an attribute, which Hadoop also accepts.
func (e element) field(name string) string {
	for _, child := range e.Children {
		if child.is(name) {
			return child.Text
		}
	}
	for _, attr := range e.Attrs {
		if strings.EqualFold(attr.Name.Local, name) {
			return attr.Value
		}
	}
	return ""
}

// ReadFile gives a file's properties in order, repeats included. The error matches fs.ErrNotExist
// only if this very file is missing.
func ReadFile(name string) ([]Property, error) {
	var r reader
	if err := r.read(name); err != nil {
		return nil, err
	}
	return r.properties, nil
}

type reader struct {
	properties []Property
	files      int
}

func (r *reader) read(name string) error {
	if r.files++; r.files > maxFiles {
		return fmt.Errorf("%s: more than %d files are included: does one include itself?", name, maxFiles)
	}
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("%s is larger than %d MiB", name, maxFileBytes>>20)
	}
	root, err := decode(data)
	if err != nil {
		return fmt.Errorf("%s is not a Hadoop configuration file: %w", name, err)
	}
	if !root.is("configuration") && (r.files == 1 || !root.is("property")) {
		return fmt.Errorf("%s is not a Hadoop configuration file: it starts with <%s>, not <configuration>", name, root.XMLName.Local)
	}
	return r.collect(name, root)
}

func decode(data []byte) (root element, err error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		data, err = unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM).NewDecoder().Bytes(data)
	case !utf8.Valid(data):
		data, err = charmap.Windows1252.NewDecoder().Bytes(data)
	}
	if err != nil {
		return root, err
	}
	d := xml.NewDecoder(bytes.NewReader(data))
	// The bytes are UTF-8 by now, whatever the declaration says.
	d.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	if err = d.Decode(&root); errors.Is(err, io.EOF) {
		return root, errors.New("it has no <configuration> element")
	} else if err != nil {
		return root, err
	}
	var extra element
	if err = d.Decode(&extra); err == nil {
		return root, fmt.Errorf("<%s> follows the end of <%s>", extra.XMLName.Local, root.XMLName.Local)
	} else if !errors.Is(err, io.EOF) {
		return root, err
	}
	return root, nil
}

func (r *reader) collect(file string, e element) error {
	switch {
	case e.is("property"):
		p := Property{
			Name:  strings.TrimSpace(e.field("name")),
			Value: e.field("value"),
			Final: strings.EqualFold(strings.TrimSpace(e.field("final")), "true"),
		}
		if p.Name != "" {
			r.properties = append(r.properties, p)
		} else if p.Value != "" {
			return fmt.Errorf("%s: a <property> has a value and no <name>", file)
		}
	case e.is("include"):
		return r.include(file, e)
	case e.is("configuration"), e.is("fallback"):
		for _, child := range e.Children {
			if err := r.collect(file, child); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) include(file string, e element) error {
	href := e.field("href")
	name := strings.TrimPrefix(href, "file:")
	if !filepath.IsAbs(name) {
		name = filepath.Join(filepath.Dir(file), cmp.Or(name, filepath.Base(file)))
	}
	err := r.read(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, child := range e.Children {
		if child.is("fallback") {
			return r.collect(file, child)
		}
	}
	return fmt.Errorf("%s includes %q, which is not a local file that exists", file, href)
}
