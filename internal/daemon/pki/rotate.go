package pki

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
)

// Step is one of the three steps of a rotation. Members work together as long as they are at most a step apart.
type Step string

// The steps, in order.
const (
	// Add makes new authorities and a new gossip key, which are accepted but not yet used.
	Add Step = "add"
	// Switch uses the new ones, and still accepts the old.
	Switch Step = "switch"
	// Drop stops accepting the old ones.
	Drop Step = "drop"
)

// generation is all that a rotation replaces. It has no CA if the operator brings the certificates.
type generation struct {
	CA, NodeCA pair
	GossipKey  []byte
}

// rotation is kept on disk from Add to Drop, so that a step that was cut short can be repeated.
type rotation struct {
	// Step is the last one that was written whole, and empty until Add has been.
	Step     Step
	Old, New generation
}

func newGeneration(withCA bool) (g generation, err error) {
	if withCA {
		if g.CA, err = newAuthority("jobtracker CA"); err != nil {
			return g, err
		}
	}
	g.GossipKey = newSecret()
	g.NodeCA, err = newAuthority("jobtracker node CA")
	return g, err
}

// render returns the files of a cluster that uses the first generation and accepts them all.
func render(generations ...generation) files {
	var cas, nodeCAs, gossipKeys []byte
	for _, g := range generations {
		cas, nodeCAs, gossipKeys = append(cas, g.CA.Certificate...), append(nodeCAs, g.NodeCA.Certificate...), append(gossipKeys, g.GossipKey...)
	}
	used := generations[0]
	all := files{filepath.Join(ServerDir, nodeCAFile): nodeCAs, filepath.Join(ServerDir, nodeCAKeyFile): used.NodeCA.Key, filepath.Join(ServerDir, gossipFile): gossipKeys}
	if used.CA.Key != nil {
		maps.Copy(all, files{caKeyFile: used.CA.Key, CAFile: cas, filepath.Join(ServerDir, CAFile): cas, filepath.Join(NodeManagerDir, CAFile): cas})
	}
	return all
}

func beginRotation(dir string, keepCA bool) (r rotation, err error) {
	server, err := readFiles(filepath.Join(dir, ServerDir), nodeCAFile, nodeCAKeyFile, gossipFile)
	if err != nil {
		return r, fmt.Errorf("%w; name the folder that 'jobtracker init' wrote", err)
	}
	r.Old = generation{NodeCA: pair{server[nodeCAFile], server[nodeCAKeyFile]}, GossipKey: server[gossipFile]}
	if !keepCA {
		ca, err := readFiles(dir, CAFile, caKeyFile)
		if err == nil {
			_, err = openAuthority(ca[CAFile], ca[caKeyFile])
		}
		if err != nil {
			return r, fmt.Errorf("cannot use the CA: %w; pass --keep-ca to rotate only the gossip key and the nodes' certificates", err)
		}
		r.Old.CA = pair{ca[CAFile], ca[caKeyFile]}
	}
	r.New, err = newGeneration(!keepCA)
	return r, err
}

// Rotate takes one step in dir. keepCA, at Add, leaves the cluster's CA and its certificates as they are.
func Rotate(dir string, step Step, keepCA bool) error {
	var r rotation
	path := filepath.Join(dir, rotationFile)
	saved, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && step == Add:
		if r, err = beginRotation(dir, keepCA); err == nil {
			err = r.save(path)
		}
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("no rotation is under way; begin one with 'jobtracker credentials rotate add'")
	case err == nil:
		if err = json.Unmarshal(saved, &r); err != nil {
			return fmt.Errorf("%s is damaged: %w", path, err)
		}
		if r.Step == "" && step != Add {
			return fmt.Errorf("the step %q of the rotation was cut short; repeat it", Add)
		}
		next := map[Step]Step{"": Add, Add: Switch, Switch: Drop}[r.Step]
		if step != r.Step && step != next {
			return fmt.Errorf("the last step of the rotation was %q, so the next is %q", r.Step, next)
		}
	}
	if err != nil {
		return err
	}
	if err := r.take(step, dir); err != nil {
		return err
	}
	if step == Drop {
		return os.Remove(path)
	}
	r.Step = step
	return r.save(path)
}

func (r rotation) take(step Step, dir string) error {
	switch step {
	case Add:
		return render(r.Old, r.New).write(dir)
	case Switch:
		if err := render(r.New, r.Old).write(dir); err != nil || r.New.CA.Key == nil {
			return err
		}
		return Renew(dir, nil, DefaultLife)
	}
	return render(r.New).write(dir)
}

func (r rotation) save(path string) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return WriteFile(path, data, 0o600)
}
