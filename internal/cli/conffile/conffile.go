// Package conffile reads the YAML and JSON files that users write. It is lenient about how a file was
// saved (a byte order mark, UTF-16, CR LF, the letter case of keys, quoted numbers) and strict about what
// it says: an unknown or repeated key is an error. Every error names the file and the line.
package conffile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"example.com/jobtracker/internal/base/textfile"
)

const (
	// These two count an alias each time that it is used.
	maxValues    = 500_000
	maxTextBytes = 8 << 20
	maxDepth     = 64
)

// ReadFile reads one file.
func ReadFile(path string) (*Node, error) {
	text, err := textfile.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(path, text)
}

// Read reads one document, and calls it name in errors. An empty one gives a Node that is Null.
func Read(name string, r io.Reader) (*Node, error) {
	text, err := textfile.Read(name, r)
	if err != nil {
		return nil, err
	}
	return parse(name, text)
}

func parse(name string, text []byte) (*Node, error) {
	p := parser{name: name, text: text}
	if err := p.checkText(); err != nil {
		return nil, err
	}
	if json.Valid(text) {
		// YAML is not quite a superset: it refuses some of JSON's escapes and tabs.
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		return p.fromJSON(decoder, 0)
	}
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return &Node{file: name, line: 1, null: true}, nil
	} else if err != nil {
		return nil, p.explain(err)
	}
	// Markers with nothing between them are harmless, but must not hide what follows.
	for {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return p.fromYAML(document.Content[0], 0)
		case err != nil:
			return nil, p.explain(err)
		case next.Content[0].Tag != "!!null":
			return nil, p.errorf(next.Line, "a second document begins here; keep one in a file")
		}
	}
}

type parser struct {
	name              string
	text              []byte
	values, textBytes int
	// lines is the text by lines, once something has needed that.
	lines [][]rune
	// offset and newlines count lines in JSON, in one pass.
	offset, newlines int
}

func (p *parser) errorf(line int, format string, args ...any) error {
	return (&Node{file: p.name, line: line}).Errorf(format, args...)
}

func (p *parser) checkText() error {
	number := 0
	for line := range bytes.Lines(p.text) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return p.errorf(number, "this is not UTF-8 text; save the file as UTF-8")
		}
	}
	return nil
}

const noBreakSpaceAdvice = "this line has a no-break space, as copied from a web page; YAML needs plain spaces"

// slips are the usual causes of YAML's errors, whose own messages do not name them.
var slips = []struct{ pattern, advice string }{
	{`(?m)^ *\t`, "this line is indented with a tab; YAML needs spaces"},
	{`(?m)^ *\x{a0}|[:-]\x{a0}`, noBreakSpaceAdvice},
	{"(?m)^```", "this line is a Markdown fence; remove it"},
	{`(?m)^[ \t]*//`, "a comment cannot start with //; YAML has # and JSON has none"},
	{`(?mi)(^|[{,])[ \t]*cron: +[*@]`, `a cron line that starts with * or @ needs quotes in YAML, as in "*/5 * * * *"`},
	{`(?m): +\*[ \t]*$`, `a bare * is not text in YAML; write "*"`},
	{`(?m)^[ \t]*(- +|\w+: +(\[([^"'\n]*, *)?)?)\*[^\w\s]`, `a pattern that starts with * needs quotes in YAML, as in "*.csv"`},
}

func (p *parser) explain(err error) error {
	message, line := strings.TrimPrefix(err.Error(), "yaml: "), 1
	if m := regexp.MustCompile(`^line (\d+): `).FindStringSubmatch(message); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = message[len(m[0]):]
	}
	// The name may be the rest of a password.
	if name, found := strings.CutPrefix(message, "unknown anchor '"); found {
		name, _, _ = strings.Cut(name, "'")
		before, _, _ := bytes.Cut(p.text, []byte("*"+name))
		return p.errorf(1+bytes.Count(before, []byte("\n")), "YAML reads a value that starts with * as an alias, and no anchor has this name; put the value in quotes")
	}
	var syntax *json.SyntaxError
	if bytes.HasPrefix(bytes.TrimSpace(p.text), []byte("{")) && errors.As(json.Unmarshal(p.text, new(any)), &syntax) {
		return p.errorf(1+bytes.Count(p.text[:syntax.Offset], []byte("\n")), "this is not valid JSON: %v", syntax)
	}
	for _, slip := range slips {
		if at := regexp.MustCompile(slip.pattern).FindIndex(p.text); at != nil {
			if found := 1 + bytes.Count(p.text[:at[0]], []byte("\n")); found <= line+1 || strings.Contains(message, "tab") {
				return p.errorf(found, "%s", slip.advice)
			}
		}
	}
	return p.errorf(line, "this is not valid YAML: %s", message)
}

func (p *parser) newNode(line, depth int) (*Node, error) {
	p.values++
	switch {
	case depth > maxDepth:
		return nil, p.errorf(line, "values are nested over %d deep", maxDepth)
	case p.values > maxValues:
		return nil, p.errorf(line, "the file holds over %d values, counting each use of an alias", maxValues)
	}
	return &Node{file: p.name, line: line}, nil
}

func (p *parser) fromYAML(source *yaml.Node, depth int) (*Node, error) {
	n, err := p.newNode(source.Line, depth)
	if err != nil {
		return nil, err
	}
	if source.Kind == yaml.AliasNode {
		return p.fromYAML(source.Alias, depth+1)
	}
	if err := p.checkYAML(source); err != nil {
		return nil, err
	}
	n.text, n.null = source.Value, source.Tag == "!!null"
	children := make([]*Node, len(source.Content))
	for i, child := range source.Content {
		if children[i], err = p.fromYAML(child, depth+1); err != nil {
			return nil, err
		}
	}
	switch source.Kind {
	case yaml.SequenceNode:
		n.kind, n.items = list, children
	case yaml.MappingNode:
		n.kind = mapping
		return n, n.addEntries(children)
	}
	return n, nil
}

// checkYAML refuses what YAML would read as less than was written. Its errors quote no value, which may be a secret.
func (p *parser) checkYAML(source *yaml.Node) error {
	p.textBytes += len(source.Value)
	switch {
	case p.textBytes > maxTextBytes:
		return p.errorf(source.Line, "the file holds over 8 MiB of text, counting each use of an alias")
	case !slices.Contains(plainTags, source.Tag), source.Kind == yaml.ScalarNode && p.startsWithBareTag(source):
		return p.errorf(source.Line, "YAML reads a value that starts with ! as a tag; put the value in quotes")
	case source.Anchor != "" && source.Tag == "!!null" && source.Value == "":
		return p.errorf(source.Line, "YAML reads a value that starts with & as an anchor; put the value in quotes")
	case source.Kind != yaml.MappingNode || source.Style&yaml.FlowStyle == 0:
		return nil
	}
	for i := 2; i < len(source.Content); i += 2 {
		before, key, value := source.Content[i-1], source.Content[i], source.Content[i+1]
		if value.Tag == "!!null" && value.Value == "" && key.Line == before.Line && key.Column == before.Column+utf8.RuneCountInString(before.Value)+1 {
			return p.errorf(key.Line, "between { and }, a comma ends a value; put a value that holds one in quotes")
		}
	}
	return nil
}

// plainTags are those of values that stand for what they say.
var plainTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!timestamp", "!!seq", "!!map", "!!merge"}

// startsWithBareTag finds the "!" of "! grep -q error log", of which the parser keeps no trace.
func (p *parser) startsWithBareTag(scalar *yaml.Node) bool {
	if scalar.Style&yaml.TaggedStyle != 0 {
		return false
	}
	if p.lines == nil {
		for line := range strings.Lines(string(p.text)) {
			p.lines = append(p.lines, []rune(line))
		}
	}
	return scalar.Line <= len(p.lines) && scalar.Column <= len(p.lines[scalar.Line-1]) && p.lines[scalar.Line-1][scalar.Column-1] == '!'
}

// addEntries takes keys and values in turn, and expands YAML's merge key.
func (n *Node) addEntries(children []*Node) error {
	var merged []*Node
	lines := map[string]int{}
	for i := 0; i < len(children); i += 2 {
		key, value := children[i], children[i+1]
		switch first, repeated := lines[key.text]; {
		case key.kind != scalar:
			return key.Errorf("a key must be plain text; put a value that starts with { or [ in quotes")
		case repeated:
			return key.Errorf("%.60q is given twice, first on line %d", key.text, first)
		case key.text == "<<":
			merged = value.Items()
		default:
			n.entries = append(n.entries, Entry{key, value})
		}
		lines[key.text] = key.line
	}
	for _, source := range merged {
		if source.kind != mapping {
			return source.Errorf("<< merges only keys and values")
		}
		for _, entry := range source.entries {
			if _, present := lines[entry.Key.text]; !present {
				n.entries, lines[entry.Key.text] = append(n.entries, entry), entry.Key.line
			}
		}
	}
	return nil
}

func (p *parser) fromJSON(decoder *json.Decoder, depth int) (*Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(decoder.InputOffset())
	written := p.text[p.offset:end]
	p.newlines, p.offset = p.newlines+bytes.Count(written, []byte("\n")), end
	n, err := p.newNode(p.newlines+1, depth)
	if err != nil {
		return nil, err
	}
	if _, nested := token.(json.Delim); !nested {
		n.null = token == nil
		if !n.null {
			n.text = fmt.Sprint(token)
		}
		// The decoder puts U+FFFD in the place of half a character.
		if replaced := strings.Count(n.text, "\ufffd"); replaced > 0 &&
			replaced > bytes.Count(written, []byte("\ufffd"))+bytes.Count(bytes.ToLower(written), []byte(`\ufffd`)) {
			return nil, n.Errorf(`a \u escape here is half of a surrogate pair, which is no character`)
		}
		return n, nil
	}
	var children []*Node
	for decoder.More() {
		child, err := p.fromJSON(decoder, depth+1)
		if err != nil {
			return nil, err
		}
		children = append(children, child)
	}
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	if token == json.Delim('[') {
		n.kind, n.items = list, children
		return n, nil
	}
	n.kind = mapping
	return n, n.addEntries(children)
}
