package history

import "example.com/jobtracker/api"

// The calls that an application's master makes.
const (
	Register Kind = "register"
	Allocate Kind = "allocate"
	Finish   Kind = "finish"
)

// MasterCall is one call of the SDK in the name of a master's attempt, by the caller's own account.
type MasterCall struct {
	Attempt string `json:"attempt"`
	Kind    Kind   `json:"kind"`
	Call    Time   `json:"call"`
	// Return is unset, and the outcome unknown, if the caller did not live to record an answer.
	Return  Time             `json:"return,omitempty"`
	Outcome Outcome          `json:"outcome"`
	Reason  api.Error_Reason `json:"reason,omitempty"`
	Error   string           `json:"error,omitempty"`

	// Asks has the counts by ask, and Release the indexes of containers.
	Asks    map[string]int64 `json:"asks,omitempty"`
	Release []int64          `json:"release,omitempty"`
	// State is the outcome that a finish gives the application.
	State api.Job_State `json:"state,omitempty"`

	Granted []Container `json:"granted,omitempty"`
	Ended   []Container `json:"ended,omitempty"`
}

// Container is what a master was told of one.
type Container struct {
	Index   int64               `json:"index"`
	Ask     string              `json:"ask"`
	Attempt string              `json:"attempt"`
	Node    string              `json:"node"`
	Outcome api.Attempt_Outcome `json:"outcome,omitempty"`
}
