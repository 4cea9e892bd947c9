package storage

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

const (
	// maxListingBytes is well above a page of 1,000 uploads with the longest keys.
	maxListingBytes = 16 << 20
	regionHeader    = "X-Amz-Bucket-Region"
)

// replyFixer corrects the replies that minio-go would misread.
type replyFixer struct{ http.RoundTripper }

func (m replyFixer) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := m.RoundTripper.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// The library refuses an object whose Expires is not a date, although "0" is common.
	resp.Header.Del("Expires")
	switch query := req.URL.Query(); {
	case req.Method != http.MethodGet:
	case query.Has("location") && resp.StatusCode == http.StatusForbidden && resp.Header.Get(regionHeader) == "":
		err = m.addRegion(req, resp)
	case query.Has("uploads") && strings.HasPrefix(resp.Header.Get("Server"), "SeaweedFS"):
		err = dropEncodingType(resp)
	}
	if err != nil {
		resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

// addRegion serves a caller that may not ask for a bucket's location, for whom the library would
// assume us-east-1. S3 tells anyone the region in its reply to a HEAD, even as it refuses.
func (m replyFixer) addRegion(req *http.Request, refusal *http.Response) error {
	bucket := *req.URL
	bucket.RawQuery = ""
	head, err := http.NewRequestWithContext(req.Context(), http.MethodHead, bucket.String(), nil)
	if err != nil {
		return err
	}
	resp, err := m.RoundTripper.RoundTrip(head)
	if err != nil {
		return err
	}
	refusal.Header.Set(regionHeader, resp.Header.Get(regionHeader))
	return resp.Body.Close()
}

// dropEncodingType corrects SeaweedFS's list of uploads, which says that its keys are URL-encoded when
// they are not. One key with a % in it would make the list unreadable, and the commit fail.
func dropEncodingType(resp *http.Response) error {
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxListingBytes))
	body = bytes.Replace(body, []byte("<EncodingType>url</EncodingType>"), nil, 1)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return err
}
