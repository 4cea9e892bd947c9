package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/raftnode"
)

func TestAFailureGetsTheReasonThatTellsItsCallerWhatToDo(t *testing.T) {
	refused, lost := errors.New("connection refused"), fail(api.Error_OUTCOME_UNKNOWN, "no answer")
	for what, c := range map[string]struct {
		err  error
		want api.Error_Reason
	}{
		"a full queue":                          {raftnode.ErrOverloaded, api.Error_OVERLOADED},
		"a huge command":                        {fmt.Errorf("%w: 9 MiB", raftnode.ErrTooLarge), api.Error_TOO_LARGE},
		"a leader that was deposed in a commit": {fmt.Errorf("%w: %w", raftnode.ErrOutcomeUnknown, raftnode.ErrNotLeader), api.Error_OUTCOME_UNKNOWN},
		"a leader that was not reached":         {fromWire(refused, "s1", false), api.Error_NOT_LEADER},
		"a leader that hung":                    {fromWire(context.Canceled, "s1", true), api.Error_OUTCOME_UNKNOWN},
		"a leader of an older release":          {fromWire(connect.NewError(connect.CodeUnimplemented, refused), "s1", true), api.Error_VERSION_MISMATCH},
		"the leader's own refusal":              {fromWire(toWire(fail(api.Error_DENIED, "no")), "s1", true), api.Error_DENIED},
		"no quorum after a change was sent":     {(&tries{inDoubt: true}).final(fail(api.Error_NO_QUORUM, "no quorum")), api.Error_OUTCOME_UNKNOWN},
		"a refusal after a change was sent":     {(&tries{inDoubt: true}).final(fail(api.Error_DENIED, "no")), api.Error_DENIED},
		"a read with no answer":                 {(&tries{}).final(lost), api.Error_UNAVAILABLE},
	} {
		if got := classify(c.err).detail.Reason; got != c.want {
			t.Errorf("%s is %s, not %s", what, got, c.want)
		}
	}
	if got := toWire(raftnode.ErrOverloaded).Meta().Get("Retry-After"); got != "1" {
		t.Errorf("a full queue has Retry-After %q", got)
	}
}

func TestARefusalDoesNotQuoteSealedText(t *testing.T) {
	stored := fail(api.Error_WRONG_STATE, "it has failed: %s", auth.NewSealer([]byte("key")).SealText("etl", "sesame"))
	before := stored.Error()
	if got := toWire(stored).Message(); got != "it has failed: "+auth.Redacted || stored.Error() != before {
		t.Errorf("the caller gets %q, and the state is left with %q", got, stored)
	}
}

func TestAStreamsMessageIsNotUnpackedFarPastItsLimit(t *testing.T) {
	z := &boundedGzip{limit: 1 << 10}
	if err := z.Reset(bytes.NewReader(packed(make([]byte, 8<<20)))); err != nil {
		t.Fatal(err)
	}
	if n, err := io.Copy(io.Discard, z); err == nil || n > 64<<10 {
		t.Errorf("%d bytes were unpacked, and then: %v", n, err)
	}
}
