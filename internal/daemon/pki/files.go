package pki

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/base/textfile"
	"example.com/jobtracker/internal/daemon/datadir"
)

// The names in the folder that Init writes.
const (
	ServerDir      = "server"
	NodeManagerDir = "nodemanager"
	CAFile         = "ca.pem"
	AdminTokenFile = "admin.token"
	// KeyFile is in both ServerDir and NodeManagerDir.
	KeyFile = "key.pem"

	caKeyFile       = "ca.key"
	rotationFile    = "rotation.json"
	certificateFile = "cert.pem"
	nodeCAFile      = "node-ca.pem"
	nodeCAKeyFile   = "node-ca.key"
	gossipFile      = "gossip.keys"
	sealFile        = "seal.key"
	adminHashFile   = "admin.hash"
)

const secretBytes = 32

// files maps names to contents.
type files map[string][]byte

func readFiles(dir string, names ...string) (files, error) {
	read := files{}
	for _, name := range names {
		text, err := textfile.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		read[name] = append(bytes.TrimSpace(text), '\n')
	}
	return read, nil
}

// write leaves only authorities' certificates readable by others.
func (f files) write(dir string) error {
	for name, data := range f {
		mode := fs.FileMode(0o600)
		if filepath.Base(name) == CAFile {
			mode = 0o644
		}
		if err := WriteFile(filepath.Join(dir, name), data, mode); err != nil {
			return err
		}
	}
	return nil
}

// WriteFile replaces a file durably and at one stroke. A folder that it has to make is private.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return datadir.WriteFile(path, data, mode)
}

func newSecret() []byte {
	secret := make([]byte, secretBytes)
	rand.Read(secret)
	return []byte(base64.StdEncoding.EncodeToString(secret) + "\n")
}

func parseSecrets(text []byte) (secrets [][]byte, err error) {
	for line := range strings.FieldsSeq(string(text)) {
		secret, err := base64.StdEncoding.DecodeString(line)
		if err != nil || len(secret) != secretBytes {
			return nil, fmt.Errorf("each line must be %d bytes in base64", secretBytes)
		}
		secrets = append(secrets, secret)
	}
	if len(secrets) == 0 {
		return nil, errors.New("it holds no key")
	}
	return secrets, nil
}
