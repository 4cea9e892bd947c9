package membership

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"
)

// These tests run memberlist in memory, with none of our code. Each passes while the library has a fault or
// trap of docs/workarounds.md.

func stillNeeded(t *testing.T, misbehaves bool, workaround string) {
	t.Helper()
	if !misbehaves {
		t.Errorf("memberlist has changed: drop the workaround in %s, and its row in docs/workarounds.md", workaround)
	}
}

type bareList struct {
	*memberlist.Memberlist
	delegate
	meta   []byte
	events chan memberlist.NodeEvent
}

func (l *bareList) NodeMeta(int) []byte { return l.meta }

// newBareList makes a member whose timers never fire.
func newBareList(t *testing.T, network *memberlist.MockNetwork, name string) *bareList {
	l := &bareList{events: make(chan memberlist.NodeEvent, 8)}
	conf := memberlist.DefaultLANConfig()
	conf.Name, conf.Transport, conf.LogOutput = name, network.NewTransport(name), io.Discard
	conf.Delegate, conf.Events = l, &memberlist.ChannelEventDelegate{Ch: l.events}
	conf.ProbeInterval, conf.GossipInterval, conf.PushPullInterval = 0, 0, 0
	l.Memberlist = must(memberlist.Create(conf))
	t.Cleanup(func() { _ = l.Shutdown() })
	<-l.events // its own joining
	return l
}

func panics(call func() error) (did bool) {
	defer func() { did = recover() != nil }()
	_ = call()
	return false
}

func TestMemberlistPanicsOnLongMeta(t *testing.T) {
	l := newBareList(t, new(memberlist.MockNetwork), "a")
	l.meta = make([]byte, memberlist.MetaMaxSize+1)
	stillNeeded(t, panics(func() error { return l.UpdateNode(time.Second) }), "meta.encode")
}

func TestMemberlistPanicsOnLeaveAfterShutdown(t *testing.T) {
	l := newBareList(t, new(memberlist.MockNetwork), "a")
	stillNeeded(t, l.Shutdown() == nil && panics(func() error { return l.Leave(time.Second) }), "Gossip.lifeMu")
}

func TestMemberlistDoesNotSayThatAMemberLeft(t *testing.T) {
	l := newBareList(t, new(memberlist.MockNetwork), "a")
	stillNeeded(t, l.Leave(time.Second) == nil && (<-l.events).Node.State != memberlist.StateLeft, "meta.Leaving")
}

func TestMemberlistChangesTheMembersThatItHasReturned(t *testing.T) {
	l := newBareList(t, new(memberlist.MockNetwork), "a")
	returned := l.Members()[0]
	l.meta = []byte("new")
	stillNeeded(t, l.UpdateNode(time.Second) == nil && string(returned.Meta) == "new", "view")
}

func TestMemberlistIgnoresAKnownNameAtANewAddress(t *testing.T) {
	network := new(memberlist.MockNetwork)
	a, old, moved := newBareList(t, network, "a"), newBareList(t, network, "b"), newBareList(t, network, "b")
	must(a.Join([]string{old.LocalNode().Address()}))
	_ = old.Shutdown()
	must(a.Join([]string{moved.LocalNode().Address()}))
	for _, member := range a.Members() {
		stillNeeded(t, member.Address() != moved.LocalNode().Address(), "gossipName")
	}
}

func TestMemberlistShiftsKeysThatAreInUse(t *testing.T) {
	key := func(b byte) []byte { return bytes.Repeat([]byte{b}, 16) }
	ring := must(memberlist.NewKeyring([][]byte{key(1), key(2), key(3)}, key(1)))
	inUse := ring.GetKeys()
	stillNeeded(t, ring.RemoveKey(key(2)) == nil && !bytes.Equal(inUse[1], key(2)), "Gossip.SetCredentials")
}
