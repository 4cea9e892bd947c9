package codec

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"
)

// When data is too repetitive to sort quickly, Hadoop's bzip2 writer flips some bits and marks the block as
// randomised. The bzip2 command stopped doing so long ago, and Go's libraries refuse such blocks.

const (
	maxBlockSymbols = 900_000
	maxCodeBits     = 20
	symbolsPerGroup = 50
	checksumAt      = (headerBits + markerBits) / 8 // in a stream of one block
	blockBodyAt     = checksumAt + checksumBits/8
)

func isRandomised(stream []byte) bool {
	return len(stream) > blockBodyAt && stream[blockBodyAt]&0x80 != 0
}

// openRandomised unpacks a stream of one randomised block.
func openRandomised(stream []byte) (io.Reader, error) {
	in := &bitReader{data: stream[blockBodyAt:], position: 1}
	origin := in.take(24)
	column := readLastColumn(in)
	if origin >= len(column) {
		return nil, errBzip2
	}
	runs := unsort(column, origin)
	for i, at := 0, int(flipGaps[0])-2; at < len(runs); at += int(flipGaps[i%len(flipGaps)]) {
		runs[at] ^= 1
		i++
	}
	return &runReader{runs: runs, want: binary.BigEndian.Uint32(stream[checksumAt:])}, nil
}

// bitReader gives zeros past its end.
type bitReader struct {
	data     []byte
	position int
}

func (r *bitReader) exhausted() bool { return r.position >= 8*len(r.data) }

func (r *bitReader) take(count int) (n int) {
	for range count {
		if n <<= 1; !r.exhausted() {
			n |= int(r.data[r.position/8] >> (7 - r.position%8) & 1)
		}
		r.position++
	}
	return n
}

// huffman lists, for each length of code, its symbols in the order of their codes.
type huffman [maxCodeBits + 1][]int

func readHuffman(in *bitReader, symbols int) *huffman {
	var h huffman
	length := in.take(5)
	for symbol := range symbols {
		for in.take(1) == 1 {
			if in.take(1) == 0 {
				length++
			} else {
				length--
			}
		}
		if length < 1 || length > maxCodeBits {
			return nil
		}
		h[length] = append(h[length], symbol)
	}
	return &h
}

// next returns a symbol, or -1.
func (h *huffman) next(in *bitReader) int {
	rank := 0
	for _, symbols := range h[1:] {
		if rank = 2*rank + in.take(1); rank < len(symbols) {
			return symbols[rank]
		}
		rank -= len(symbols)
	}
	return -1
}

func moveToFront(list []byte, i int) byte {
	item := list[i]
	copy(list[1:], list[:i])
	list[0] = item
	return item
}

// readGroups returns the code for each group of symbols in turn, or nil if they are damaged.
func readGroups(in *bitReader, symbols int) []*huffman {
	codes, recent := make([]*huffman, in.take(3)), []byte{0, 1, 2, 3, 4, 5, 6}
	choices := make([]byte, in.take(15))
	for i := range choices {
		rank := 0
		for in.take(1) == 1 {
			rank++
		}
		if rank >= len(codes) {
			return nil
		}
		choices[i] = moveToFront(recent, rank)
	}
	for i := range codes {
		if codes[i] = readHuffman(in, symbols); codes[i] == nil {
			return nil
		}
	}
	groups := make([]*huffman, len(choices))
	for i, choice := range choices {
		groups[i] = codes[choice]
	}
	return groups
}

// readLastColumn returns the block as the Burrows-Wheeler transform left it, or nil if it is damaged.
func readLastColumn(in *bitReader) []byte {
	var alphabet, column []byte
	rows := in.take(16)
	for b := range 256 {
		if rows>>(15-b/16)&1 == 1 && in.take(1) == 1 {
			alphabet = append(alphabet, byte(b))
		}
	}
	groups := readGroups(in, len(alphabet)+2)
	for i, weight := 0, 1; i < len(groups)*symbolsPerGroup && len(alphabet) > 0 && !in.exhausted(); i++ {
		switch symbol := groups[i/symbolsPerGroup].next(in); {
		case symbol < 0, len(column) > maxBlockSymbols:
			return nil
		case symbol < 2: // a digit of a run's length, which is in base 2 with the digits 1 and 2
			column = append(column, bytes.Repeat(alphabet[:1], weight<<symbol)...)
			weight *= 2
		case symbol > len(alphabet):
			return column
		default:
			column, weight = append(column, moveToFront(alphabet, symbol-1)), 1
		}
	}
	return nil
}

// unsort inverts the Burrows-Wheeler transform.
func unsort(column []byte, origin int) []byte {
	var starts [257]int32
	for _, b := range column {
		starts[int(b)+1]++
	}
	for b := range 256 {
		starts[b+1] += starts[b]
	}
	successors := make([]int32, len(column))
	for i, b := range column {
		successors[starts[b]] = int32(i)
		starts[b]++
	}
	text := make([]byte, len(column))
	for i := range text {
		origin = int(successors[origin])
		text[i] = column[origin]
	}
	return text
}

// runReader expands text in which a count of further copies follows four equal bytes.
type runReader struct {
	runs         []byte
	last         byte
	equal, owing int
	sum, want    uint32
}

func (r *runReader) Read(p []byte) (n int, err error) {
	for n < len(p) && (r.owing > 0 || len(r.runs) > 0) {
		switch {
		case r.owing > 0:
			p[n], n, r.owing = r.last, n+1, r.owing-1
			continue
		case r.equal == 4:
			r.owing, r.equal = int(r.runs[0]), 0
		case r.runs[0] == r.last:
			r.owing, r.equal = 1, r.equal+1
		default:
			r.owing, r.equal, r.last = 1, 1, r.runs[0]
		}
		r.runs = r.runs[1:]
	}
	// bzip2's checksum is the usual CRC-32 in a mirror.
	mirrored := slices.Clone(p[:n])
	for i, b := range mirrored {
		mirrored[i] = bits.Reverse8(b)
	}
	r.sum = crc32.Update(r.sum, crc32.IEEETable, mirrored)
	switch {
	case r.owing > 0 || len(r.runs) > 0:
		return n, nil
	case bits.Reverse32(r.sum) != r.want:
		return 0, errBzip2
	}
	return n, io.EOF
}

// flipGaps are the distances, fixed by the format, between the bytes whose lowest bit is flipped.
var flipGaps = [512]uint16{
	619, 720, 127, 481, 931, 816, 813, 233, 566, 247, 985, 724, 205, 454, 863, 491, 741, 242, 949, 214,
	733, 859, 335, 708, 621, 574, 73, 654, 730, 472, 419, 436, 278, 496, 867, 210, 399, 680, 480, 51,
	878, 465, 811, 169, 869, 675, 611, 697, 867, 561, 862, 687, 507, 283, 482, 129, 807, 591, 733, 623,
	150, 238, 59, 379, 684, 877, 625, 169, 643, 105, 170, 607, 520, 932, 727, 476, 693, 425, 174, 647,
	73, 122, 335, 530, 442, 853, 695, 249, 445, 515, 909, 545, 703, 919, 874, 474, 882, 500, 594, 612,
	641, 801, 220, 162, 819, 984, 589, 513, 495, 799, 161, 604, 958, 533, 221, 400, 386, 867, 600, 782,
	382, 596, 414, 171, 516, 375, 682, 485, 911, 276, 98, 553, 163, 354, 666, 933, 424, 341, 533, 870,
	227, 730, 475, 186, 263, 647, 537, 686, 600, 224, 469, 68, 770, 919, 190, 373, 294, 822, 808, 206,
	184, 943, 795, 384, 383, 461, 404, 758, 839, 887, 715, 67, 618, 276, 204, 918, 873, 777, 604, 560,
	951, 160, 578, 722, 79, 804, 96, 409, 713, 940, 652, 934, 970, 447, 318, 353, 859, 672, 112, 785,
	645, 863, 803, 350, 139, 93, 354, 99, 820, 908, 609, 772, 154, 274, 580, 184, 79, 626, 630, 742,
	653, 282, 762, 623, 680, 81, 927, 626, 789, 125, 411, 521, 938, 300, 821, 78, 343, 175, 128, 250,
	170, 774, 972, 275, 999, 639, 495, 78, 352, 126, 857, 956, 358, 619, 580, 124, 737, 594, 701, 612,
	669, 112, 134, 694, 363, 992, 809, 743, 168, 974, 944, 375, 748, 52, 600, 747, 642, 182, 862, 81,
	344, 805, 988, 739, 511, 655, 814, 334, 249, 515, 897, 955, 664, 981, 649, 113, 974, 459, 893, 228,
	433, 837, 553, 268, 926, 240, 102, 654, 459, 51, 686, 754, 806, 760, 493, 403, 415, 394, 687, 700,
	946, 670, 656, 610, 738, 392, 760, 799, 887, 653, 978, 321, 576, 617, 626, 502, 894, 679, 243, 440,
	680, 879, 194, 572, 640, 724, 926, 56, 204, 700, 707, 151, 457, 449, 797, 195, 791, 558, 945, 679,
	297, 59, 87, 824, 713, 663, 412, 693, 342, 606, 134, 108, 571, 364, 631, 212, 174, 643, 304, 329,
	343, 97, 430, 751, 497, 314, 983, 374, 822, 928, 140, 206, 73, 263, 980, 736, 876, 478, 430, 305,
	170, 514, 364, 692, 829, 82, 855, 953, 676, 246, 369, 970, 294, 750, 807, 827, 150, 790, 288, 923,
	804, 378, 215, 828, 592, 281, 565, 555, 710, 82, 896, 831, 547, 261, 524, 462, 293, 465, 502, 56,
	661, 821, 976, 991, 658, 869, 905, 758, 745, 193, 768, 550, 608, 933, 378, 286, 215, 979, 792, 961,
	61, 688, 793, 644, 986, 403, 106, 366, 905, 644, 372, 567, 466, 434, 645, 210, 389, 550, 919, 135,
	780, 773, 635, 389, 707, 100, 626, 958, 165, 504, 920, 176, 193, 713, 857, 265, 203, 50, 668, 108,
	645, 990, 626, 197, 510, 357, 358, 850, 858, 364, 936, 638,
}
