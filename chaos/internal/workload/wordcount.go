package workload

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/testtask"
	"example.com/jobtracker/internal/hadoop/streaming"
)

// Each input file is one map.
const corpusFiles, wordsPerFile, vocabulary = 4, 2000, 300

// corpus is the input of the word counts, and the digest of their answer.
type corpus struct{ dir, answer string }

func writeCorpus(dir string, seed uint64) (corpus, error) {
	random, counts := rand.New(rand.NewPCG(seed, 99)), map[string]int{}
	err := os.Mkdir(dir, 0o700)
	for i := range corpusFiles {
		var text strings.Builder
		for j := range wordsPerFile {
			word := fmt.Sprintf("word%03d", random.IntN(vocabulary))
			counts[word]++
			text.WriteString(word + []string{" ", "\n"}[j%2])
		}
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, fmt.Sprintf("text-%d", i)), []byte(text.String()), 0o600))
	}
	var records []string
	for word, count := range counts {
		records = append(records, fmt.Sprintf("%s\t%d\n", word, count))
	}
	return corpus{dir, digest(records)}, err
}

func digest(records []string) string {
	slices.Sort(records)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(records, ""))))
}

// countWords makes a MapReduce job whose maps and reduces dawdle, so that faults catch them at work.
func countWords(d *draft) {
	c := d.caller
	program := func(role string) string { return `"` + c.rig.Config.Binary + `" ` + testtask.Mode + " " + role }
	command, err := streaming.Parse([]string{
		"-input", "input", "-output", filepath.Join("output", d.name), "-numReduceTasks", "2",
		"-mapper", program(testtask.Mapper), "-reducer", program(testtask.Reducer),
	}, c.dir)
	if err != nil {
		d.err = err
		return
	}
	d.spec.Kind = &api.JobSpec_Streaming{Streaming: &api.Streaming{Settings: command.Job.Settings}}
	d.spec.Queue, d.spec.Resources.Cpus, d.spec.Timeout, d.spec.RetryDelay = oneOf(c.random, defaultQueue, etlQueue), 1, nil, nil
	d.task.For = 500*time.Millisecond + c.upTo(1500*time.Millisecond)
	d.plan.Tasks, d.plan.Answer = corpusFiles, c.corpus.answer
	d.plan.Counters = map[string]int64{testtask.MapsCounter: corpusFiles, testtask.WordsCounter: corpusFiles * wordsPerFile}
}

func readOutput(dir string) (*history.Output, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	out := &history.Output{}
	var records []string
	for _, entry := range entries {
		out.Success = out.Success || entry.Name() == "_SUCCESS"
		// As for Hadoop, names that begin so are not part of the output.
		if strings.HasPrefix(entry.Name(), "_") || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		text, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		out.Parts++
		for record := range strings.Lines(string(text)) {
			if author, signed := strings.CutPrefix(record, testtask.Signature); signed {
				out.Authors = append(out.Authors, strings.TrimSpace(author))
			} else {
				records = append(records, record)
			}
		}
	}
	out.Digest = digest(records)
	return out, nil
}
