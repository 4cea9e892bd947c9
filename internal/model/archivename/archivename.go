// Package archivename tells an archive's format from its name. Unlike package unpack it needs no
// decompressor, so the SDK can use it.
package archivename

import "strings"

// Suffixes names, for messages, the usual ending of each format.
const Suffixes = ".zip, .jar, .tar, .tar.gz, .tgz, .tar.bz2, .tar.xz, .tar.zst or .tar.lz4"

// formats gives each format's other endings.
var formats = map[string][]string{
	"zip": {"jar"}, "tar": nil, "tar.gz": {"tgz"},
	"tar.bz2": {"tbz2", "tbz"}, "tar.xz": {"txz"}, "tar.zst": {"tzst"}, "tar.lz4": nil,
}

// Format gives the archive_format of a file with this name, or "" if it is not named like an archive.
func Format(name string) string {
	for format, endings := range formats {
		for _, ending := range append([]string{format}, endings...) {
			if strings.HasSuffix(strings.ToLower(name), "."+ending) {
				return format
			}
		}
	}
	return ""
}

// IsFormat reports whether Format can give this.
func IsFormat(format string) bool {
	_, ok := formats[format]
	return ok
}

// InHadoop reports whether Hadoop unpacks a format. A node of cluster version 1 unpacks the same ones.
func InHadoop(format string) bool { return format == "zip" || format == "tar" || format == "tar.gz" }
