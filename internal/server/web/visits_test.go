package web

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"connectrpc.com/connect"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/api/apiconnect"
)

func (fixedKey) CanEndSessions() bool { return true }

func TestOneUsersSlowPagesLeaveRoomForAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Here a token is its user's name.
		calls := http.NewServeMux()
		calls.Handle(apiconnect.AccessServiceGetCallerProcedure, connect.NewUnaryHandler("/a/b", func(_ context.Context, r *connect.Request[api.GetCallerRequest]) (*connect.Response[api.GetCallerResponse], error) {
			return connect.NewResponse(&api.GetCallerResponse{Token: &api.Token{User: auth.Bearer(r.Header()), Role: api.Token_USER}}), nil
		}))
		calls.Handle(apiconnect.ClusterServiceGetServerProcedure, connect.NewUnaryHandlerSimple("/a/b", func(context.Context, *api.GetServerRequest) (*api.GetServerResponse, error) {
			return &api.GetServerResponse{}, nil
		}))
		u, stalled := &ui{Config: Config{API: calls, Sessions: fixedKey{}, Log: slog.Default()}}, make(chan struct{})
		get := func(user string, page func(*visit) error) *httptest.ResponseRecorder {
			request, answer := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			auth.SetBearer(request.Header, user)
			u.handler(auth.Read, page).ServeHTTP(answer, request)
			return answer
		}
		quick := func(*visit) error { return nil }
		var slow sync.WaitGroup
		for range maxVisits {
			slow.Go(func() { get("etl", func(*visit) error { <-stalled; return nil }) })
		}
		synctest.Wait()
		if answer := get("etl", quick); answer.Code != http.StatusServiceUnavailable || !strings.Contains(answer.Body.String(), "etl has 192 pages under way") {
			t.Errorf("past their share, a user gets %d %s", answer.Code, answer.Body)
		}
		if answer := get("analyst", quick); answer.Code != http.StatusOK {
			t.Errorf("another user gets %d %s", answer.Code, answer.Body)
		}
		close(stalled)
		slow.Wait()
		if answer := get("etl", quick); answer.Code != http.StatusOK {
			t.Errorf("afterwards, the first gets %d %s", answer.Code, answer.Body)
		}
	})
}
