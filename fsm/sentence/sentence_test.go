package sentence

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestTheSentencesOfVersion1AreFrozen(t *testing.T) {
	source, err := os.ReadFile("version1.go")
	if err != nil {
		t.Fatal(err)
	}
	released, err := os.ReadFile("testdata/version1.txt")
	if err != nil {
		t.Fatal(err)
	}
	present := regexp.MustCompile(`(?m)".*"$`).FindAllString(string(source), -1)
	frozen := strings.Split(strings.TrimSpace(string(released)), "\n")
	for _, text := range frozen {
		if !slices.Contains(present, text) {
			t.Errorf("version 1 stores %s, which has been changed or removed", text)
		}
	}
	if len(present) != len(frozen) {
		t.Errorf("version1.go has %d sentences, and version 1 has %d; a new one belongs to the newest version", len(present), len(frozen))
	}
}
