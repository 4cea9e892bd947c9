package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/internal/model/statepb"
)

// An entry is a version byte, a big-endian CRC-32C of the rest, and a statepb.Entry.
const entryHeaderBytes = 5

var errDamaged = errors.New("it is damaged")

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// PackEntry makes a log entry of the first version, from marshalled commands and the leader's two times.
func PackEntry(clock, wallMicros int64, commands [][]byte) []byte {
	entry := &statepb.Entry{Clock: clock, WallMicros: wallMicros, Commands: commands}
	data := make([]byte, entryHeaderBytes, entryHeaderBytes+proto.Size(entry))
	data, _ = proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(data, entry) // Only text can fail to marshal.
	data[0] = firstVersion
	binary.BigEndian.PutUint32(data[1:], checksum(data[entryHeaderBytes:]))
	return data
}

// CommandsOf reads a log entry without applying it.
func CommandsOf(data []byte) ([]*statepb.Command, error) {
	_, commands, err := unpackEntry(data)
	return commands, err
}

func unpackEntry(data []byte) (*statepb.Entry, []*statepb.Command, error) {
	if len(data) < entryHeaderBytes || data[0] == 0 || binary.BigEndian.Uint32(data[1:]) != checksum(data[entryHeaderBytes:]) {
		return nil, nil, fmt.Errorf("%w: its checksum is wrong", errDamaged)
	}
	if data[0] > FormatVersion {
		return nil, nil, tooNew(uint32(data[0]))
	}
	entry := &statepb.Entry{}
	if err := proto.Unmarshal(data[entryHeaderBytes:], entry); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	commands := make([]*statepb.Command, len(entry.Commands))
	for i, encoded := range entry.Commands {
		commands[i] = &statepb.Command{}
		if err := proto.Unmarshal(encoded, commands[i]); err != nil {
			return nil, nil, fmt.Errorf("%w: %w", errDamaged, err)
		}
		if commands[i].Kind == nil {
			return nil, nil, errors.New("it holds a command that this jobtracker does not know; run a newer jobtracker")
		}
	}
	return entry, commands, nil
}
