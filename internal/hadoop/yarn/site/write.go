package site

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/pki"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

const (
	// tokenFile is in a folder of its own, because spark-submit ships every file that lies beside yarn-site.xml.
	tokenFile = "private/hadoop.token"
	markStart = "<!-- Written by 'jobtracker yarn config', which replaces it unless you edit it: "
	// lookupTimeout is short, since a host that cannot be looked up is still listed by name.
	lookupTimeout = 3 * time.Second
)

// Config is what Write needs.
type Config struct {
	Dir    string
	Status *api.GetStatusResponse
	// Token is nil for a cluster with no credentials.
	Token *api.GetHadoopTokenResponse
	// Overwrite replaces files that Write did not write, or that were edited since, and keeps each as NAME.bak.
	Overwrite bool
}

// Written has absolute paths.
type Written struct {
	Dir string
	// TokenFile is "" if there is none.
	TokenFile string
	Backups   []string
}

// Environ returns the variables with which clients find the files, each NAME=VALUE.
func (w Written) Environ() []string {
	if w.TokenFile == "" {
		return []string{"HADOOP_CONF_DIR=" + w.Dir}
	}
	return []string{"HADOOP_CONF_DIR=" + w.Dir, "HADOOP_TOKEN_FILE_LOCATION=" + w.TokenFile}
}

// Write writes yarn-site.xml, mapred-site.xml and a token file. If it may not replace one, it writes none.
func Write(ctx context.Context, config Config) (w Written, err error) {
	servers := Listeners(config.Status)
	if len(servers) == 0 {
		return w, ErrNoListener
	}
	if w.Dir, err = filepath.Abs(config.Dir); err != nil {
		return w, err
	}
	if config.Token != nil && strings.Contains(w.Dir, ",") {
		return w, fmt.Errorf("%s has a comma, and Hadoop would take its token file for two; choose another folder", w.Dir)
	}
	type file struct {
		path    string
		content []byte
		mode    fs.FileMode
	}
	var backups []file
	files := []file{
		{filepath.Join(w.Dir, "yarn-site.xml"), marked(render(yarnSite(config.Status.GetClusterId(), servers))), 0o644},
		{filepath.Join(w.Dir, "mapred-site.xml"), marked(render(mapredSite)), 0o644},
	}
	for _, f := range files {
		switch old, err := os.ReadFile(f.path); {
		case errors.Is(err, fs.ErrNotExist) || err == nil && untouched(old):
		case err != nil:
			return w, err
		case !config.Overwrite:
			return w, fmt.Errorf("%s has settings that this command did not write; choose another --dir and copy across what you need, or add --overwrite, which keeps it as %s.bak", f.path, filepath.Base(f.path))
		default:
			backups, w.Backups = append(backups, file{f.path + ".bak", old, 0o600}), append(w.Backups, f.path+".bak")
		}
	}
	if err := os.MkdirAll(w.Dir, 0o755); err != nil {
		return w, err
	}
	if config.Token != nil {
		w.TokenFile = filepath.Join(w.Dir, tokenFile)
		files = append(files, file{w.TokenFile, credentials(config.Token, service(ctx, servers)), 0o600})
	}
	for _, f := range slices.Concat(backups, files) {
		if err := pki.WriteFile(f.path, f.content, f.mode); err != nil {
			return w, err
		}
	}
	return w, nil
}

// marked ends a file with its own checksum, by which a later run knows that replacing it loses nothing.
func marked(content []byte) []byte {
	return fmt.Appendf(slices.Clip(content), "%s%.8x -->\n", markStart, sha256.Sum256(content))
}

func untouched(file []byte) bool {
	content, _, _ := bytes.Cut(file, []byte(markStart))
	return bytes.Equal(file, marked(content))
}

func credentials(parts *api.GetHadoopTokenResponse, service string) []byte {
	token := hadoopio.NewToken(hadoopio.KindDelegation, service, parts.Identifier, parts.Password)
	return hadoopio.FormatCredentials(&yarnpb.Credentials{Tokens: []*yarnpb.CredentialsKV{{Alias: &service, Token: token}}})
}

// service lists each server by name and by IP address, since a client looks in it for either,
// by its setting hadoop.security.token.service.use_ip.
func service(ctx context.Context, servers []*api.Server) string {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var spellings []string
	for _, server := range servers {
		host, port, _ := net.SplitHostPort(server.YarnAddress)
		found, _ := net.DefaultResolver.LookupHost(ctx, host)
		for _, name := range append(found, strings.ToLower(host)) {
			spellings = append(spellings, javaSpelling(name)+":"+port)
		}
	}
	slices.Sort(spellings)
	return strings.Join(slices.Compact(spellings), ",")
}

// javaSpelling writes out an IPv6 address's zeros.
func javaSpelling(host string) string {
	ip := net.ParseIP(host)
	if ip == nil || ip.To4() != nil {
		return host
	}
	var groups []string
	for pair := range slices.Chunk(ip, 2) {
		groups = append(groups, fmt.Sprintf("%x", int(pair[0])<<8|int(pair[1])))
	}
	return strings.Join(groups, ":")
}
