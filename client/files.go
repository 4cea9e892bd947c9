package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/model/api/apiconnect"
	"example.com/jobtracker/internal/storage/bundle"
)

// slowestUpload, in bytes a second, sets the time limit of an upload.
const slowestUpload = 64 << 10

// File is a local file or folder that goes with a job.
type File struct {
	Path string
	// Name is its path in each task's folder. It defaults to the last element of Path.
	Name string
	// Executable makes it so, whatever its mode here.
	Executable bool
	// Unpack makes a folder of a zip, a jar, or a tar that is plain or compressed with gzip, bzip2, xz, zstd or lz4.
	Unpack bool
	// Items makes the job an array with a task for each line of the file that is not blank.
	// The file itself is not placed in the tasks' folders.
	Items bool
	// Progress, if set, is called from another goroutine as bytes are sent.
	Progress func(sent, total int64)
}

// Attach uploads files and adds them to spec. [Client.Submit] does this itself; a batch needs it.
// The servers keep the files for an hour, or for as long as a job needs them.
func (c *Client) Attach(ctx context.Context, spec *api.JobSpec, files ...File) error {
	if err := checkSizes(len(spec.Files), files); err != nil {
		return err
	}
	// All are opened first, so that a wrong path uploads nothing.
	contents := make([]*bundle.Content, len(files))
	for i, file := range files {
		var err error
		if file.Items {
			contents[i], err = bundle.OpenItems(file.Path)
		} else {
			contents[i], err = bundle.Open(file.Path, file.Unpack)
		}
		if err != nil {
			return err
		}
		defer contents[i].Close()
	}
	for i, file := range files {
		content := contents[i]
		sum, err := c.upload(ctx, content, file)
		if err != nil {
			return fmt.Errorf("upload %s: %w", file.Path, err)
		}
		if file.Items {
			spec.Array = cmp.Or(spec.Array, &api.Array{})
			spec.Array.Lines = &api.Array_Lines{Sha256: sum, Count: content.Items}
			continue
		}
		absolute, err := filepath.Abs(file.Path)
		if err != nil {
			return err
		}
		spec.Files = append(spec.Files, &api.File{
			Name: cmp.Or(file.Name, filepath.Base(absolute)), Sha256: sum, ArchiveFormat: content.Format,
			Executable: content.Executable || file.Executable && content.Format == "",
		})
	}
	return nil
}

// checkSizes refuses what the servers would, before any time goes into packing or hashing it.
func checkSizes(count int, files []File) error {
	for _, file := range files {
		if err := bundle.CheckSize(file.Path); errors.Is(err, bundle.ErrTooLarge) {
			return &Error{Reason: api.Error_TOO_LARGE, Message: err.Error()}
		}
		if !file.Items {
			count++
		}
	}
	if count > bundle.MaxFiles {
		return &Error{Reason: api.Error_INVALID, Message: fmt.Sprintf("%d files are over the limit of %d; ship their folder, or an archive", count, bundle.MaxFiles)}
	}
	return nil
}

func (c *Client) upload(ctx context.Context, content *bundle.Content, file File) (string, error) {
	hash := sha256.New()
	if n, err := io.Copy(hash, content.Reader()); err != nil {
		return "", err
	} else if n != content.Size {
		return "", fmt.Errorf("it holds %d bytes, though its size was %d; ship a copy that does not change", n, content.Size)
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	for tries := 1; ; tries++ {
		lease, err := call[api.LeaseFileResponse](ctx, c, change, apiconnect.JobServiceLeaseFileProcedure, &api.LeaseFileRequest{Sha256: sum, SizeBytes: content.Size})
		if errors.Is(err, ErrOutcomeUnknown) {
			// A lease lapses by itself, so to the caller nothing has changed.
			return "", &Error{Reason: api.Error_UNAVAILABLE, Message: strings.TrimPrefix(err.Error(), inDoubtPrefix), cause: ctx.Err()}
		}
		if err != nil || lease.GetStored() {
			return sum, err
		}
		p := policy{extra: time.Minute + time.Duration(content.Size/slowestUpload)*time.Second}
		err = c.retry(ctx, p, func(ctx context.Context, address string) (string, error) {
			return c.put(ctx, address, sum, content, file.Progress)
		})
		if !errors.Is(err, ErrFileMissing) || tries == maxLeaseTries {
			return sum, err
		}
	}
}

func (c *Client) put(ctx context.Context, address, sum string, content *bundle.Content, progress func(sent, total int64)) (string, error) {
	var body io.Reader = http.NoBody
	if content.Size > 0 {
		body = &countingReader{Reader: content.Reader(), total: content.Size, report: progress}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, c.scheme+address+api.FilesPath+sum, body)
	if err != nil {
		return "", err
	}
	request.Header, request.ContentLength = c.header.Clone(), content.Size
	response, err := c.http.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return "", decodeError(response)
	}
	return response.Header.Get(api.HeaderLeader), nil
}

// decodeError reads an error in Connect's JSON form.
func decodeError(response *http.Response) error {
	var wire struct {
		Message string
		Details []struct{ Type, Value string }
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&wire) // the status says enough
	for _, entry := range wire.Details {
		var detail api.Error
		encoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(entry.Value, "="))
		if err == nil && entry.Type == string(proto.MessageName(&detail)) && proto.Unmarshal(encoded, &detail) == nil {
			return fromDetail(&detail)
		}
	}
	return errors.New(cmp.Or(wire.Message, response.Status))
}

type countingReader struct {
	io.Reader
	sent, total int64
	report      func(sent, total int64)
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.sent += int64(n)
	if n > 0 && r.report != nil {
		r.report(r.sent, r.total)
	}
	return n, err
}
