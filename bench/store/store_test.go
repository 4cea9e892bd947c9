//go:build linux

package main

import (
	"bytes"
	"slices"
	"testing"
)

func TestSpoiltBytesAreNoticed(t *testing.T) {
	const size = 2*blockBytes + 5
	var emitted bytes.Buffer
	if err := emit(&emitted, size); err != nil {
		t.Fatal(err)
	}
	data := emitted.Bytes()
	for name, got := range map[string][]byte{
		"whole":          data,
		"cut short":      data[:size-1],
		"blocks swapped": slices.Concat(data[blockBytes:2*blockBytes], data[:blockBytes], data[2*blockBytes:]),
		"block repeated": slices.Concat(data[:blockBytes], data[:blockBytes], data[2*blockBytes:]),
	} {
		sum, _ := checksum(bytes.NewReader(got))
		if err := expectEmitted(sum, size); (err == nil) != (name == "whole") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEachTasksLineIsWantedOnce(t *testing.T) {
	for logs, whole := range map[string]bool{"2\n1\n": true, "[1] 1\n[2] 2\n": true, "1\n": false, "1\n1\n": false, "1\n2\n2\n": false, "1\n3\n": false} {
		if err := checkLines(logs, 2); (err == nil) != whole {
			t.Errorf("%q: %v", logs, err)
		}
	}
}
