package storage

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// maxListingBytes is well above a page of 1,000 uploads with the longest keys.
const maxListingBytes = 16 << 20

// seaweedFix corrects SeaweedFS's list of uploads, which says that its keys are URL-encoded when
// they are not. One key with a % in it would make the list unreadable, and the commit fail.
type seaweedFix struct{ http.RoundTripper }

func (f seaweedFix) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := f.RoundTripper.RoundTrip(req)
	if err != nil || req.Method != http.MethodGet || !strings.HasPrefix(resp.Header.Get("Server"), "SeaweedFS") || !req.URL.Query().Has("uploads") {
		return resp, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxListingBytes))
	if err != nil {
		return nil, err
	}
	body = bytes.Replace(body, []byte("<EncodingType>url</EncodingType>"), nil, 1)
	resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return resp, nil
}
