package resultfile

import (
	"mime"
	"net/http"
	"path"
	"strings"
	"time"
)

// Serve answers a request with the file, or with the range that it asks for, as an attachment that no browser renders.
// If a read fails, it aborts the handler, so that the caller sees a broken stream and not a short file.
func (r *Reader) Serve(w http.ResponseWriter, request *http.Request) {
	header := w.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(r.File.Path)}))
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
	header.Set("ETag", `"`+r.File.Sha256+`"`)
	// Each of many ranges would cost a read of the store, so those get the whole file.
	if strings.Contains(request.Header.Get("Range"), ",") {
		request = request.Clone(request.Context())
		request.Header.Del("Range")
	}
	http.ServeContent(w, request, "", time.Time{}, r)
	if r.err != nil {
		panic(http.ErrAbortHandler)
	}
}
