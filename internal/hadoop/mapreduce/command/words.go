package command

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"example.com/jobtracker/internal/executor/launch"
)

// Split cuts a command into words as Hadoop does. A word ends at an unquoted space and at every opening
// or closing quote, and empty words vanish.
func Split(command string) []string {
	var words []string
	var quote byte
	start := 0
	for i := 0; i <= len(command); i++ {
		switch {
		case i == len(command), quote == 0 && command[i] == ' ':
		case quote == 0 && (command[i] == '"' || command[i] == '\''):
			quote = command[i]
		case quote != 0 && command[i] == quote:
			quote = 0
		default:
			continue
		}
		if i > start {
			words = append(words, command[start:i])
		}
		start = i + 1
	}
	return words
}

// findProgram looks in dir, making what it finds there executable, and then on each PATH in env in turn.
func findProgram(name, dir string, env []string) (string, error) {
	if filepath.IsAbs(name) {
		return name, nil
	}
	local := filepath.Join(dir, name)
	info, err := os.Stat(local)
	if err == nil && info.Mode().IsRegular() {
		if info.Mode()&0o111 != 0o111 {
			_ = os.Chmod(local, info.Mode()|0o111) // if it is needed and fails, starting says so
		}
		return local, nil
	}
	if strings.Contains(name, "/") {
		return local, nil
	}
	for _, variable := range env {
		path, ok := strings.CutPrefix(variable, "PATH=")
		if !ok {
			continue
		}
		for _, folder := range filepath.SplitList(path) {
			if !filepath.IsAbs(folder) {
				folder = filepath.Join(dir, folder)
			}
			if found, err := exec.LookPath(filepath.Join(folder, name)); err == nil {
				return found, nil
			}
		}
	}
	return "", exec.ErrNotFound
}

// hint names the likely cause of a failure that lies in how a script was saved.
func hint(program string, words []string, dir string) string {
	if reason := launch.Diagnose(program, dir); reason != "" {
		return reason
	}
	switch filepath.Base(program) {
	case "sh", "bash", "dash", "ksh", "zsh":
		for _, word := range words[1:] {
			if strings.HasPrefix(word, "-") {
				continue
			}
			if launch.HasCRLF(word, dir) {
				return word + " has CR LF (Windows) line endings, which a shell misreads; save it with LF endings, for example with dos2unix"
			}
			return launch.Diagnose(word, dir)
		}
	}
	return ""
}
