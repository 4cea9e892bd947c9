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

	"github.com/agnivade/levenshtein"
	"golang.org/x/net/html/charset"

	"example.com/jobtracker/internal/base/textfile"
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
	r.files++
	if r.files > maxFiles {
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
	text, err := io.ReadAll(textfile.Decode(bytes.NewReader(data)))
	if err != nil {
		return root, err
	}
	d := xml.NewDecoder(bytes.NewReader(text))
	d.CharsetReader = charset.NewReaderLabel
	if !bytes.Equal(text, data) {
		// A byte order mark counts for more than the declaration, and has been followed already.
		d.CharsetReader = func(_ string, r io.Reader) (io.Reader, error) { return r, nil }
	}
	if err = d.Decode(&root); errors.Is(err, io.EOF) {
		return root, errors.New("it has no <configuration> element")
	} else if err != nil && !utf8.Valid(text) {
		return root, fmt.Errorf(`%w; save it as UTF-8, or declare its encoding, as in <?xml version="1.0" encoding="ISO-8859-1"?>`, err)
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
		if err := checkProperty(e); err != nil {
			return fmt.Errorf("%s: the <property> %.100q %w", file, p.Name, err)
		}
		if p.Name != "" {
			r.properties = append(r.properties, p)
		} else if p.Value != "" {
			return fmt.Errorf("%s: a <property> has a value and no <name>", file)
		}
	case e.is("include"):
		return r.include(file, e)
	case e.is("name"), e.is("value"):
		return fmt.Errorf("%s: a <%s> stands outside any <property>", file, e.XMLName.Local)
	default:
		for _, child := range e.Children {
			if err := r.collect(file, child); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkProperty refuses the slips by which a setting would be lost.
func checkProperty(e element) error {
	seen := map[string]bool{}
	for _, child := range e.Children {
		switch tag := strings.ToLower(child.XMLName.Local); {
		case tag == "property":
			return errors.New("holds another; close each with </property>")
		case tag == "name", tag == "value":
			if seen[tag] {
				return fmt.Errorf("has two <%s> elements; give each setting a <property> of its own", tag)
			}
			seen[tag] = true
			if len(child.Children) > 0 {
				return fmt.Errorf("has <%s> inside its <%s>; write &lt; for the character itself", child.Children[0].XMLName.Local, tag)
			}
		case e.field("value") == "" && levenshtein.ComputeDistance(tag, "value") <= 2: // real files have many other elements
			return fmt.Errorf("has <%s> and no <value>", child.XMLName.Local)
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
