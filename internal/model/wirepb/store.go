package wirepb

// UploadPath is where a node posts an Upload, with the parameters "user" and, for logs, "logs".
const UploadPath = "/internal/store"

const (
	// MaxPieceBytes bounds a piece of a log, of content or of input. A reader checks and opens a piece whole.
	MaxPieceBytes = 256 << 10
	// UploadBytes is where a node ends an upload.
	UploadBytes = 4 << 20
	// MaxListingBytes bounds a listing, which may come on top of that.
	MaxListingBytes = 24 << 20
	// MaxUploadBytes is what a server reads of one.
	MaxUploadBytes = 32 << 20
)
