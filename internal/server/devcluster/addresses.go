package devcluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// Random ports come from below the range that outgoing connections use, so that none of those
// takes the port of a member while it restarts.
const firstRandomPort, randomPorts = 10000, 22000

// layout is kept in the cluster's folder, so that a resumed cluster is where it was.
type layout struct {
	Servers   int               `json:"servers"`
	Addresses map[string]string `json:"addresses"`
}

func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		lock.Close()
		return nil, fmt.Errorf("%s is in use by another cluster; stop that one, or choose another folder", dir)
	}
	return lock, nil
}

func (c *Cluster) assignAddresses(dir string, config Config) error {
	path := filepath.Join(dir, "cluster.json")
	saved := layout{Servers: len(c.Servers)}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s: %w", path, err)
	}
	if saved.Servers != len(c.Servers) {
		return fmt.Errorf("the cluster in %s was made with --servers %d; ask for the same, or choose another folder", dir, saved.Servers)
	}
	taken := map[string]bool{}
	for _, address := range saved.Addresses {
		taken[address] = true
	}
	next := layout{Servers: len(c.Servers), Addresses: map[string]string{}}
	for _, slot := range c.slots(config.YARN) {
		address := saved.Addresses[slot.name]
		if address == "" || bindable(address) != nil {
			if address, err = freeAddress(config.FirstPort, taken); err != nil {
				return err
			}
		}
		*slot.address, taken[address], next.Addresses[slot.name] = address, true, address
	}
	if text, err = json.Marshal(next); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// slot is a listener's name in the layout, and where its address goes.
type slot struct {
	name    string
	address *string
}

// slots has the members' own ports first, so that YARN does not move them.
func (c *Cluster) slots(yarn bool) (slots []slot) {
	for _, member := range c.Members() {
		slots = append(slots, slot{member.Name, &member.Address})
	}
	if !yarn {
		return slots
	}
	for _, member := range c.Members() {
		slots = append(slots, slot{member.Name + "/yarn", &member.YARNAddress})
	}
	for _, node := range c.Nodes {
		slots = append(slots, slot{node.Name + "/shuffle", &node.shuffleAddress})
	}
	return slots
}

func freeAddress(firstPort int, taken map[string]bool) (_ string, err error) {
	for i := range 1000 {
		port := firstPort + i
		if firstPort == 0 {
			port = firstRandomPort + rand.IntN(randomPorts)
		}
		if address := net.JoinHostPort("127.0.0.1", strconv.Itoa(port)); !taken[address] {
			if err = bindable(address); err == nil {
				return address, nil
			}
		}
	}
	return "", fmt.Errorf("found no free port on 127.0.0.1: %w", err)
}

// bindable checks both sides of a port, since gossip uses UDP.
func bindable(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	packets, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	return packets.Close()
}
