package judge

import (
	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
)

func credentials(t *trial) {
	for _, op := range t.Knocks {
		if op.Outcome != history.OK && op.Outcome != history.Refused {
			continue
		}
		// Any other refusal shows that the call got past the door.
		if t.Examined++; op.Reason != api.Error_UNAUTHENTICATED {
			t.fail(op.Return, "a %s by %s, who has no good token, was let in: %s %s", op.Kind, op.Client, op.Outcome, op.Error)
		}
	}
	for _, op := range t.Ops {
		if op.Reason == api.Error_UNAUTHENTICATED {
			t.fail(op.Return, "a %s by %s was refused, though its token is good: %s", op.Kind, op.Client, op.Error)
		}
	}
}
