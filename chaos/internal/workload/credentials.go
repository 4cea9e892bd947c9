package workload

import (
	"context"
	"time"

	"example.com/jobtracker/api"
	"example.com/jobtracker/chaos/internal/history"
	"example.com/jobtracker/chaos/internal/rig"
	"example.com/jobtracker/client"
	"example.com/jobtracker/internal/base/loop"
)

var users = []string{"etl", "analyst"}

// revokedUser's token is revoked before the first fault. Nobody has a token for unknownUser.
const revokedUser, unknownUser = "revoked", "unknown"

// makeTokens makes admins, since users race for each other's jobs.
func (w *Workload) makeTokens(ctx context.Context) error {
	w.tokens = map[string]string{}
	if !w.rig.Config.Secure {
		return nil
	}
	admin, err := w.rig.Admin()
	if err != nil {
		return err
	}
	defer admin.Close()
	for _, user := range append([]string{revokedUser}, users...) {
		made, err := admin.CreateToken(ctx, &api.CreateTokenRequest{User: user, Role: api.Token_ADMIN})
		if err != nil {
			return err
		}
		w.tokens[user] = made.GetSecret()
	}
	_, err = admin.RevokeTokens(ctx, &api.RevokeTokensRequest{User: revokedUser})
	return err
}

// callWithoutToken asks each server in turn, with no token and with a revoked one, to submit, read and kill.
func (w *Workload) callWithoutToken(ctx context.Context) {
	for ctx.Err() == nil {
		for _, server := range w.rig.Servers {
			for _, user := range []string{unknownUser, revokedUser} {
				if loop.Sleep(ctx, 250*time.Millisecond) {
					w.callAs(ctx, server, user)
				}
			}
		}
	}
}

func (w *Workload) callAs(ctx context.Context, server *rig.Member, user string) {
	j, id := w.registry.newest()
	c, err := w.rig.Client(client.Config{Servers: []string{server.Address}, Pinned: true, RetryFor: -1, User: user, Token: w.tokens[user]})
	if j == nil || err != nil {
		return
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	note := func(kind history.Kind, err error) {
		op := history.Op{Client: user + "-" + server.Name, Kind: kind, Call: w.recorder.Now()}
		op.Return = op.Call
		op = conclude(op, err)
		w.recorder.With(func(h *history.History) { h.Unauthenticated = append(h.Unauthenticated, op) })
	}
	_, err = c.Job(ctx, &api.GetJobRequest{Id: id})
	note(history.Read, err)
	_, err = c.Submit(ctx, &api.SubmitJobRequest{Spec: &api.JobSpec{Name: user, Hold: true, Kind: &api.JobSpec_Command{Command: &api.Command{Argv: []string{"true"}}}}})
	note(history.Submit, err)
	_, err = c.Kill(ctx, &api.KillJobsRequest{Ids: []string{id}})
	note(history.Kill, err)
}
