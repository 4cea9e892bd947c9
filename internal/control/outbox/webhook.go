package outbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"example.com/jobtracker/internal/control/redact"

	"example.com/jobtracker/fsm"
	"example.com/jobtracker/internal/daemon/auth"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	webhookTimeout = 10 * time.Second
	maxURLBytes    = 2048
	webhookWorkers = 256
	// perReceiver leaves most of a user's workers to their other receivers when one hangs.
	perReceiver = 16
)

// Webhooks calls the URLs that jobs name, on the hosts that the operator allows.
type Webhooks struct {
	// Allowed holds HOST, HOST:PORT or *.DOMAIN. One with no port allows only its scheme's usual port.
	Allowed []string
	Secret  []byte
	Now     func() time.Time
	// Machine and Sealer are needed only to deliver.
	Machine *fsm.Machine
	Sealer  *auth.Sealer
}

// Limits is part of Destination.
func (Webhooks) Limits() (workers, perLane int) { return webhookWorkers, perReceiver }

// Lane returns a webhook's host and port.
func (w Webhooks) Lane(delivery *statepb.Delivery) (lane string, handled bool) {
	if u, err := url.Parse(w.address(delivery)); err == nil {
		lane = u.Host
	}
	return lane, delivery.WebhookUrl != ""
}

func (w Webhooks) address(delivery *statepb.Delivery) string {
	template := w.Sealer.UnsealWebhook(delivery.Event.User, delivery.WebhookUrl)
	return strings.NewReplacer("$jobId", jobID(delivery), "$jobStatus", stateOf(delivery)).Replace(template)
}

// stateOf is that of a job that has ended or, for a schedule's slots that made none, what became of them.
func stateOf(delivery *statepb.Delivery) string {
	if delivery.Event.Job == 0 {
		return delivery.Schedule.GetOutcome().String()
	}
	return delivery.Event.State.String()
}

func (w Webhooks) body(delivery *statepb.Delivery) ([]byte, error) {
	event, view := delivery.Event, w.Machine.View()
	fields := map[string]any{
		"id": jobID(delivery), "state": stateOf(delivery), "name": event.Name, "user": event.User, "queue": event.Queue,
		"diagnostics": delivery.Diagnostics, "finish_time": time.UnixMicro(event.WallMicros).UTC(), "delivery": delivery.Id,
	}
	if event.Job != 0 {
		// A receiver is often a chat room, whose readers may not read the job's logs.
		fields["diagnostics"] = redact.Diagnostics(view, view.Job(event.Job), delivery.Diagnostics)
	}
	if news := delivery.Schedule; news != nil {
		fields["schedule"], fields["failures_in_a_row"] = news.By.GetSchedule(), news.FailuresInARow
		if event.Job != 0 {
			fields["scheduled_at"] = news.By.GetScheduledAt()
		} else {
			fields["slots"] = news.Slots
		}
	}
	return json.Marshal(fields)
}

// Check says why a URL would not be called. Its errors are logged, so they quote no more than the host.
func (w Webhooks) Check(address string) error {
	u, err := url.Parse(address)
	if err != nil || len(address) > maxURLBytes || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.Host, "$") {
		return fmt.Errorf("a webhook must be an http or https URL of at most %d bytes, with no $ in its host", maxURLBytes)
	}
	if u.User != nil {
		return errors.New("a webhook's URL may hold no user or password, since none would be sent; check the signature instead")
	}
	usual := map[string]string{"http": "80", "https": "443"}[u.Scheme]
	host, port := strings.ToLower(u.Hostname()), cmp.Or(u.Port(), usual)
	for _, entry := range w.Allowed {
		allowedHost, allowedPort, err := net.SplitHostPort(strings.ToLower(entry))
		if err != nil {
			allowedHost, allowedPort = strings.Trim(strings.ToLower(entry), "[]"), usual
		}
		if suffix, wild := strings.CutPrefix(allowedHost, "*."); port == allowedPort && (host == allowedHost || wild && strings.HasSuffix(host, "."+suffix)) {
			return nil
		}
	}
	return fmt.Errorf("webhooks to %s are not allowed; an operator allows them by starting the servers with --webhook-allow %[1]s", u.Host)
}

// Deliver posts the end of a job, or a schedule's news. Any 2xx answer is success; a redirect is not followed, since it could lead anywhere.
func (w Webhooks) Deliver(ctx context.Context, delivery *statepb.Delivery) error {
	address := w.address(delivery)
	if err := w.Check(address); err != nil {
		return err
	}
	body, err := w.body(delivery)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, webhookTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	now, mac := w.Now().Unix(), hmac.New(sha256.New, w.Secret)
	fmt.Fprintf(mac, "%d.%s", now, body)
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Jobtracker-Signature", fmt.Sprintf("t=%d,v1=%x", now, mac.Sum(nil)))
	request.Close = true
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("%s: %w", request.URL.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s answered %s", request.URL.Host, response.Status)
	}
	return nil
}
