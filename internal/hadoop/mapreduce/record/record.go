// Package record reads and writes key-value pairs in the framings that commands speak (text, keyonlytext,
// rawbytes, typedbytes) and as the lines of a part file.
package record

// Emit receives count copies of one pair. The slices are valid only during the call.
type Emit func(key, value []byte, count int) error

// Pair is a key and a value.
type Pair struct{ Key, Value []byte }

// EmitBatch receives up to MaxBatch pairs, which are valid only during the call.
type EmitBatch func(pairs []Pair) error

// MaxBatch is the most pairs that an EmitBatch receives.
const MaxBatch = 64

// OneByOne passes each pair of a batch to emit.
func (emit Emit) OneByOne(pairs []Pair) error {
	for i := range pairs {
		if err := emit(pairs[i].Key, pairs[i].Value, 1); err != nil {
			return err
		}
	}
	return nil
}

// Source sends a sequence of pairs to emit.
type Source func(emit Emit) error

// Kind says what the bytes of a key or value mean. Each stands for one of Hadoop's Writable classes.
type Kind uint8

// The kinds.
const (
	Text   Kind = iota
	Offset      // a big-endian int64
	Bytes
	Typed // one typedbytes value, with its type code
	Null  // no value
)

// Kinds describes a sequence of pairs.
type Kinds struct{ Key, Value Kind }

// Framing is a way to put pairs in a byte stream.
type Framing string

// The framings. PartFile is for writing only.
const (
	TextLines   Framing = "text"
	KeyOnlyText Framing = "keyonlytext"
	RawBytes    Framing = "rawbytes"
	TypedBytes  Framing = "typedbytes"
	PartFile    Framing = "part file"
)

// Format is a framing with its options.
type Format struct {
	Framing   Framing
	Separator string // for TextLines and PartFile; never empty
	KeyFields int    // for reading TextLines
	OmitKey   bool   // for writing TextLines
}

// Kinds describes the pairs that reading this format gives.
func (f Format) Kinds() Kinds {
	switch f.Framing {
	case KeyOnlyText:
		return Kinds{Text, Null}
	case RawBytes:
		return Kinds{Bytes, Bytes}
	case TypedBytes:
		return Kinds{Typed, Typed}
	}
	return Kinds{Text, Text}
}
