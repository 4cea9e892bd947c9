package storage

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"example.com/jobtracker/internal/base/lazy"
)

// The schemes of a Path. "s3a" and "s3n" are kept as written and behave as S3.
const (
	SchemeFile = "file"
	SchemeS3   = "s3"
	SchemeHDFS = "hdfs"
)

// Path names a file or folder. As in Hadoop, nothing in it is percent-encoded.
type Path struct {
	Scheme string
	Host   string // a bucket, a name service or a name node's address; empty for a local file
	Name   string // absolute and clean
}

var schemePrefix = lazy.Regexp(`^([A-Za-z][A-Za-z0-9+.-]*):/`)

// IsURL reports whether s begins with a scheme, supported or not. If not, it is a plain path.
func IsURL(s string) bool { return schemePrefix().MatchString(s) }

// Parse reads a URL, or a plain local path relative to the working folder. It undoes Path.String.
// Use Client.Resolve for what a user typed, since that also knows what hdfs:/// stands for.
func Parse(s string) (Path, error) { return parse(s, literal) }

func literal(s string) string { return s }

// parse applies quote to the part of the result that does not come from s.
func parse(s string, quote func(string) string) (Path, error) {
	if s == "" {
		return Path{}, errors.New("a path cannot be empty")
	}
	if strings.ContainsRune(s, 0) {
		return Path{}, errors.New("a path cannot hold a NUL byte")
	}
	m := schemePrefix().FindStringSubmatch(s)
	if m == nil {
		if !path.IsAbs(s) {
			dir, err := os.Getwd()
			if err != nil {
				return Path{}, fmt.Errorf("resolve %q: %w", s, err)
			}
			s = quote(dir) + "/" + s
		}
		return Path{Scheme: SchemeFile, Name: path.Clean(s)}, nil
	}
	p := Path{Scheme: strings.ToLower(m[1])}
	rest := s[len(m[1])+1:]
	if after, ok := strings.CutPrefix(rest, "//"); ok {
		p.Host, rest, _ = strings.Cut(after, "/")
	}
	// A secret key may hold slashes, so "id:" alone is enough to suspect one. The URL is not repeated.
	if strings.Contains(p.Host, "@") || strings.Contains(p.Host, ":") && (p.isS3() || p.Scheme != SchemeHDFS && strings.Contains(rest, "@")) {
		return Path{}, fmt.Errorf("a %s URL cannot hold credentials or a bucket's port: set those in the environment of each node", p.Scheme)
	}
	p.Name = path.Clean("/" + rest)
	switch {
	case p.Scheme == SchemeFile:
		if p.Host != "" && p.Host != "localhost" {
			return Path{}, fmt.Errorf("%q names a host: write file:///%s%s", s, p.Host, p.Name)
		}
		p.Host = ""
	case p.isS3():
		if p.Host == "" {
			return Path{}, fmt.Errorf("%q names no bucket: write %s://BUCKET/PATH", s, p.Scheme)
		}
	case p.Scheme != SchemeHDFS:
		return Path{}, fmt.Errorf("%q: the scheme %q is not supported: use a plain path, file:, s3://, s3a:// or hdfs://", s, p.Scheme)
	}
	return p, nil
}

// String gives the URL as Hadoop prints it: file:/a/b, s3://bucket/a/b, hdfs://host/a/b.
func (p Path) String() string {
	if p.IsLocal() {
		return "file:" + p.Name
	}
	return p.Scheme + "://" + p.Host + p.Name
}

// IsLocal reports whether p.Name can be given to package os.
func (p Path) IsLocal() bool { return p.Scheme == SchemeFile }

func (p Path) isS3() bool { return p.Scheme == SchemeS3 || p.Scheme == "s3a" || p.Scheme == "s3n" }

// SameStore reports whether p and q are on one file system or in one bucket.
func (p Path) SameStore(q Path) bool {
	return p.Host == q.Host && (p.Scheme == q.Scheme || p.isS3() && q.isS3())
}

// Contains reports whether q is p or lies under it.
func (p Path) Contains(q Path) bool {
	return p.SameStore(q) && (p.Name == q.Name || strings.HasPrefix(q.Name, strings.TrimSuffix(p.Name, "/")+"/"))
}

// Rel gives the names that lead from p to q, which p contains. It is "" for p itself.
func (p Path) Rel(q Path) string { return strings.TrimPrefix(strings.TrimPrefix(q.Name, p.Name), "/") }

// Join appends names to p.
func (p Path) Join(names ...string) Path {
	p.Name = path.Join(p.Name, path.Join(names...))
	return p
}

// Dir is the folder that holds p.
func (p Path) Dir() Path {
	p.Name = path.Dir(p.Name)
	return p
}

// Base is the last name in p.
func (p Path) Base() string { return path.Base(p.Name) }
