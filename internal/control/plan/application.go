package plan

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"example.com/jobtracker/api"
	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/model/statepb"
)

const (
	maxTags     = 32
	maxTagBytes = 256
	maxAskBytes = 16 << 10
	maxURLBytes = 2 << 10
)

func applicationStages(spec *api.JobSpec, application *api.Application) ([]*statepb.StagePlan, error) {
	switch {
	case spec.Array != nil:
		return nil, errors.New("an application cannot be an array; its master asks for as many containers as it needs")
	case len(application.GetTags()) > maxTags || slices.ContainsFunc(append(slices.Clip(application.GetTags()), application.GetType()), func(text string) bool { return len(text) > maxTagBytes }):
		return nil, fmt.Errorf("an application has at most %d tags, and each, like its type, at most %d bytes", maxTags, maxTagBytes)
	case len(application.GetYarnContext()) == 0:
		if err := checkCommand(application.GetCommand()); err != nil {
			return nil, fmt.Errorf("the application's master: %w", err)
		}
	case !slices.ContainsFunc(spec.Constraints, func(c *api.Constraint) bool { return c.Label == hadoopio.NodeLabel && c.Operator == api.Constraint_IN }):
		return nil, fmt.Errorf("a YARN application needs a constraint on the label %s, since other nodes cannot run it", hadoopio.NodeLabel)
	}
	// Any YARN container may leave files for another, as maps do for reducers.
	yarn := application.GetYarnContext() != nil
	return []*statepb.StagePlan{
		{Name: "master", Tasks: 1, MaxAttempts: spec.Retries + 1, RetryDelayMillis: retryDelay(spec), Properties: &statepb.StageProperties{Master: true, LeavesFiles: yarn}},
		{Name: "container", MaxAttempts: 1, Properties: &statepb.StageProperties{OnRequest: true, LeavesFiles: yarn}},
	}, nil
}

// CheckAsk says what is wrong with an ask of an application, as far as that needs no state.
func CheckAsk(spec *api.JobSpec, ask *api.Ask) error {
	switch yarn := spec.GetApplication().GetYarnContext() != nil; {
	case proto.Size(ask) > maxAskBytes:
		return fmt.Errorf("it is over the limit of %d KiB; ship large data as files of the job", maxAskBytes>>10)
	case ask.GetCount() == 0:
		return nil
	case yarn && ask.Command != nil:
		return errors.New("a YARN application starts its containers through their nodes, so its asks have no command")
	case yarn:
		return checkConstraints(ask.Constraints)
	}
	return cmp.Or(checkCommand(ask.Command), checkConstraints(ask.Constraints))
}

// CheckMaster says what is wrong with the addresses that a master gives. Either may be empty.
func CheckMaster(address, page string) error {
	if _, _, err := net.SplitHostPort(address); address != "" && (err != nil || len(address) > maxURLBytes || strings.ContainsFunc(address, unicode.IsControl)) {
		return fmt.Errorf("the master's address must be HOST:PORT, not %.200q", address)
	}
	if u, err := url.Parse(page); page != "" && (err != nil || len(page) > maxURLBytes || u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return fmt.Errorf("the master's page must be an http or https URL of at most %d bytes, not %.200q", maxURLBytes, page)
	}
	return nil
}
