package storage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
)

// MaxReceiptBytes bounds a receipt, so that a task's result with one in it stays within 1 KiB.
const MaxReceiptBytes = 1000

const (
	receiptVersion   = 1
	maxManifestBytes = 256 << 20
)

// pendingFile is a file that an attempt wrote and the commit may publish.
type pendingFile struct {
	Name   string `json:"n"`
	Size   int64  `json:"s"`
	Sum    string `json:"c,omitempty"` // of the content; cluster version 1 writes none
	Upload string `json:"u,omitempty"` // the unfinished S3 upload

	work   string // the attempt's workName, once read from a receipt
	closed bool
}

// receipt lists an attempt's files or, if they do not fit, gives the hash of a scratch file that does.
type receipt struct {
	Version  int            `json:"v"`
	Token    string         `json:"t"`
	Files    []*pendingFile `json:"f,omitempty"`
	Manifest string         `json:"m,omitempty"`
}

// publication is what a commit has to publish.
type publication struct {
	files     []*pendingFile // no two of one name
	manifests map[Path]bool  // the scratch files that a repeat of the commit will read again
}

func manifestName(token string) string { return token + ".manifest" }

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (a *Attempt) writeReceipt(ctx context.Context) ([]byte, error) {
	full, err := json.Marshal(receipt{Version: receiptVersion, Token: a.token, Files: a.files})
	if err != nil || len(full) <= MaxReceiptBytes {
		return full, err
	}
	if err := a.output.WriteScratch(ctx, a.id, manifestName(a.token), full); err != nil {
		return nil, err
	}
	return json.Marshal(receipt{Version: receiptVersion, Token: a.token, Manifest: hashOf(full)})
}

func (o *Output) readReceipts(ctx context.Context, winners []Winner) (publication, error) {
	pub := publication{manifests: map[Path]bool{}}
	index := map[string]int{}
	for _, winner := range winners {
		r, err := o.readReceipt(ctx, winner)
		if err != nil {
			return publication{}, fmt.Errorf("the receipt of %s: %w", winner.Attempt, err)
		}
		if r.Manifest != "" {
			pub.manifests[o.ScratchPath(winner.Attempt, manifestName(r.Token))] = true
		}
		for _, file := range r.Files {
			file.work = workName(winner.Attempt, r.Token)
			if i, ok := index[file.Name]; ok {
				if other := pub.files[i]; other.Size != file.Size || file.Size > 0 && (file.Sum == "" || other.Sum != file.Sum) {
					return publication{}, fmt.Errorf("%s and %s wrote different files named %q, and one would be lost; put $mapreduce_task_id in the name of each side file", other.work, file.work, file.Name)
				}
				pub.files[i] = file
				continue
			}
			index[file.Name] = len(pub.files)
			pub.files = append(pub.files, file)
		}
	}
	for _, file := range pub.files {
		for dir := path.Dir(file.Name); dir != "."; dir = path.Dir(dir) {
			if _, ok := index[dir]; ok {
				return publication{}, fmt.Errorf("one task wrote %q as a file and another as a folder", dir)
			}
		}
	}
	return pub, nil
}

func (o *Output) readReceipt(ctx context.Context, winner Winner) (r receipt, err error) {
	if err := json.Unmarshal(winner.Receipt, &r); err != nil {
		return r, err
	}
	if r.Version != receiptVersion {
		return r, fmt.Errorf("it has format %d, and this program reads format %d", r.Version, receiptVersion)
	}
	if err := checkNames(winner.Attempt, r.Token); err != nil {
		return r, err
	}
	if r.Manifest != "" {
		f, err := o.client.Open(ctx, o.ScratchPath(winner.Attempt, manifestName(r.Token)), 0, maxManifestBytes)
		if err != nil {
			return r, err
		}
		defer f.Close()
		full, err := io.ReadAll(f)
		if err != nil {
			return r, err
		}
		if hashOf(full) != r.Manifest {
			return r, errors.New("its list of files is damaged")
		}
		if err := json.Unmarshal(full, &r); err != nil {
			return r, err
		}
	}
	for _, file := range r.Files {
		if file == nil {
			return r, errors.New("its list of files is damaged")
		}
		if err := checkOutputName(file.Name); err != nil {
			return r, err
		}
	}
	return r, nil
}

func lostFileError(file *pendingFile) error {
	return fmt.Errorf("%s, written by %s, is gone or has changed: was the folder cleaned, or is it not shared by all nodes?", file.Name, file.work)
}
