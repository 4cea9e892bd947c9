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
	// Step is the step of a workflow that it goes with. With none, it goes with every step.
	Step string
	// Progress, if set, is called from another goroutine as bytes are sent.
	Progress func(sent, total int64)
}

// Attach uploads files and adds them to spec. [Client.Submit] does this itself; a batch needs it.
// The servers keep the files for an hour, or for as long as a job needs them.
func (c *Client) Attach(ctx context.Context, spec *api.JobSpec, files ...File) error {
	targets, err := targetsOf(spec, files)
	if err != nil {
		return err
	}
	// Steps that ship the same file share one upload.
	shipped := map[source]*shipment{}
	for _, file := range files {
		if shipped[file.source()] != nil {
			continue
		}
		if err := bundle.CheckSize(file.Path); errors.Is(err, bundle.ErrTooLarge) {
			return &Error{Reason: api.Error_TOO_LARGE, Message: err.Error()}
		}
		shipped[file.source()] = &shipment{}
	}
	// All are opened first, so that a wrong path uploads nothing.
	for _, file := range files {
		if s := shipped[file.source()]; s.Content == nil {
			if s.Content, err = file.open(); err != nil {
				return err
			}
			defer s.Close()
		}
	}
	for i, file := range files {
		s := shipped[file.source()]
		if s.sum == "" {
			if s.sum, err = c.upload(ctx, s.Content, file); err != nil {
				return fmt.Errorf("upload %s: %w", file.Path, err)
			}
		}
		if err := s.addTo(targets[i], file); err != nil {
			return err
		}
	}
	return nil
}

// source is all of a File that decides its bytes.
type source struct {
	path          string
	unpack, items bool
}

func (f File) source() source { return source{f.Path, f.Unpack, f.Items} }

func (f File) open() (*bundle.Content, error) {
	if f.Items {
		return bundle.OpenItems(f.Path)
	}
	return bundle.Open(f.Path, f.Unpack)
}

// shipment is the bytes of a source, with their hash once they have been uploaded.
type shipment struct {
	*bundle.Content
	sum string
}

func (s *shipment) addTo(specs []*api.JobSpec, file File) error {
	absolute, err := filepath.Abs(file.Path)
	if err != nil {
		return err
	}
	for _, spec := range specs {
		if file.Items {
			spec.Array = cmp.Or(spec.Array, &api.Array{})
			spec.Array.Lines = &api.Array_Lines{Sha256: s.sum, Count: s.Items}
			continue
		}
		spec.Files = append(spec.Files, &api.File{
			Name: cmp.Or(file.Name, filepath.Base(absolute)), Sha256: s.sum, ArchiveFormat: s.Format,
			Executable: s.Executable || file.Executable && s.Format == "",
		})
	}
	return nil
}

// targetsOf returns the specs that each file goes to. It refuses more files than the servers would take, before any time goes into them.
func targetsOf(spec *api.JobSpec, files []File) ([][]*api.JobSpec, error) {
	byStep := map[string][]*api.JobSpec{}
	if spec.GetWorkflow() == nil {
		byStep[""] = []*api.JobSpec{spec}
	}
	for _, step := range spec.GetWorkflow().GetSteps() {
		if step.GetSpec() != nil {
			byStep[""], byStep[step.Name] = append(byStep[""], step.Spec), []*api.JobSpec{step.Spec}
		}
	}
	targets, counts := make([][]*api.JobSpec, len(files)), map[*api.JobSpec]int{}
	for i, file := range files {
		targets[i] = byStep[file.Step]
		if len(targets[i]) == 0 {
			return nil, &Error{Reason: api.Error_INVALID, Message: fmt.Sprintf("%s is for the step %q, which the job does not have", file.Path, file.Step)}
		}
		for _, target := range targets[i] {
			if !file.Items {
				counts[target]++
			}
		}
	}
	for target, count := range counts {
		if count += len(target.Files); count > bundle.MaxFiles {
			return nil, &Error{Reason: api.Error_INVALID, Message: fmt.Sprintf("%d files are over the limit of %d; ship their folder, or an archive", count, bundle.MaxFiles)}
		}
	}
	return targets, nil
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
