package rest

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/hadoop/yarn/hadoopio"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
)

// number may be in quotes, as Hadoop's own examples have it.
type number[N int32 | int64] struct{ value N }

func (n *number[N]) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(bytes.Trim(text, `"`), &n.value) != nil {
		return fmt.Errorf("%.40s is not a whole number of a size that fits", text)
	}
	return nil
}

// boolean may be in quotes too.
type boolean bool

func (t *boolean) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(bytes.Trim(text, `"`), (*bool)(t)) != nil {
		return fmt.Errorf("%.40s is neither true nor false", text)
	}
	return nil
}

// list may be a lone item.
type list[T any] []T

func (l *list[T]) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		return nil
	} else if text[0] != '[' {
		text = fmt.Appendf(nil, "[%s]", text)
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	return decoder.Decode((*[]T)(l))
}

// binary is in either alphabet of base64.
type binary []byte

func (b *binary) UnmarshalText(text []byte) (err error) {
	if *b, err = base64.RawURLEncoding.DecodeString(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(string(text))); err != nil {
		return fmt.Errorf("a token, a secret or a service's data is not base64: %w", err)
	}
	return nil
}

type entries[V any] struct {
	Entry list[struct {
		Key   string
		Value V
	}]
}

type submission struct {
	ID          string `json:"application-id"`
	Name        string `json:"application-name"`
	Type        string `json:"application-type"`
	Queue       string
	Priority    number[int32]
	Launch      launch                     `json:"am-container-spec"`
	Unmanaged   boolean                    `json:"unmanaged-AM"`
	MaxAttempts number[int32]              `json:"max-app-attempts"`
	Tags        struct{ Tag list[string] } `json:"application-tags"`
	Label       string                     `json:"app-node-label-expression"`
	MasterLabel string                     `json:"am-container-node-label-expression"`
	Reservation string                     `json:"reservation-id"`
	Resource    struct {
		Memory number[int64]
		VCores number[int32]
	}

	// These have no effect here, over RPC either.
	KeepContainers   any `json:"keep-containers-across-application-attempts"`
	CancelTokens     any `json:"cancel-tokens-when-complete"`
	LogAggregation   any `json:"log-aggregation-context"`
	FailuresValidity any `json:"attempt-failures-validity-interval"`
	Blacklisting     any `json:"am-black-listing-requests"`
}

type launch struct {
	Commands    struct{ Command list[string] }
	Environment entries[string]
	Resources   entries[localResource] `json:"local-resources"`
	ServiceData entries[binary]        `json:"service-data"`
	Credentials struct{ Tokens, Secrets entries[binary] }
	// Our queues' access lists decide instead.
	ACLs any `json:"application-acls"`
}

type localResource struct {
	Resource, Type, Visibility, Pattern string
	Size, Timestamp                     number[int64]
}

func (c *call) newApplication() (object, error) {
	reserved, err := c.rm.GetNewApplication(c.r.Context(), nil)
	return object{"application-id": hadoopio.ApplicationOf(reserved.GetApplicationId()).String(), "maximum-resource-capability": size(reserved.GetMaximumCapability())}, err
}

func (c *call) submit() (object, error) {
	var s submission
	if err := c.decode(&s); err != nil {
		return nil, err
	} else if s.ID == "" {
		return nil, badRequest("the body needs an application-id; POST %s/apps/new-application gives one", Prefix)
	}
	id, err := parseID(s.ID)
	if err != nil {
		return nil, err
	}
	master, err := s.Launch.proto()
	if err != nil {
		return nil, err
	}
	context := &yarnpb.ApplicationSubmissionContext{
		ApplicationId: id, ApplicationName: &s.Name, ApplicationType: new(cmp.Or(s.Type, "YARN")), ApplicationTags: s.Tags.Tag,
		Queue: new(cmp.Or(s.Queue, "default")), Priority: &yarnpb.Priority{Priority: &s.Priority.value}, MaxAppAttempts: &s.MaxAttempts.value,
		AmContainerSpec: master, UnmanagedAm: new(bool(s.Unmanaged)), NodeLabelExpression: new(cmp.Or(s.Label, s.MasterLabel)),
		Resource: &yarnpb.Resource{Memory: &s.Resource.Memory.value, VirtualCores: &s.Resource.VCores.value},
	}
	if s.Reservation != "" {
		context.ReservationId = &yarnpb.ReservationId{}
	}
	if _, err := c.rm.SubmitApplication(c.r.Context(), &yarnpb.SubmitApplicationRequest{ApplicationSubmissionContext: context}); err != nil {
		return nil, err
	}
	c.accepted("/apps/" + hadoopio.ApplicationOf(id).String())
	return nil, nil
}

func (l launch) proto() (*yarnpb.ContainerLaunchContext, error) {
	out, credentials := &yarnpb.ContainerLaunchContext{Command: l.Commands.Command}, &yarnpb.Credentials{}
	for _, e := range l.Environment.Entry {
		out.Environment = append(out.Environment, &yarnpb.StringStringMap{Key: &e.Key, Value: &e.Value})
	}
	for _, e := range l.ServiceData.Entry {
		out.ServiceData = append(out.ServiceData, &yarnpb.StringBytesMap{Key: &e.Key, Value: e.Value})
	}
	for _, e := range l.Resources.Entry {
		resource, err := e.Value.proto()
		if err != nil {
			return nil, badRequest("the local resource %.100q: %v", e.Key, err)
		}
		out.LocalResources = append(out.LocalResources, &yarnpb.StringLocalResourceMap{Key: &e.Key, Value: resource})
	}
	for _, e := range l.Credentials.Tokens.Entry {
		token, err := hadoopio.ParseToken(e.Value)
		if err != nil {
			return nil, badRequest("the token %.100q: %v", e.Key, err)
		}
		credentials.Tokens = append(credentials.Tokens, &yarnpb.CredentialsKV{Alias: &e.Key, Token: token})
	}
	for _, e := range l.Credentials.Secrets.Entry {
		credentials.Secrets = append(credentials.Secrets, &yarnpb.CredentialsKV{Alias: &e.Key, Secret: e.Value})
	}
	out.Tokens = hadoopio.FormatCredentials(credentials)
	return out, nil
}

func (r localResource) proto() (*yarnpb.LocalResource, error) {
	where, err := url.Parse(r.Resource)
	if err != nil || where.Scheme == "" || where.Path == "" || where.User != nil {
		return nil, badRequest("its resource must be a URL with no credentials, such as hdfs://namenode:8020/apps/master.jar")
	}
	port, err := strconv.ParseInt(cmp.Or(where.Port(), "-1"), 10, 17)
	if err != nil {
		return nil, badRequest("%.40s is not a port", where.Port())
	}
	kind, err := resourceTypes.parse("its type", r.Type)
	if err != nil {
		return nil, err
	}
	visibility, err := visibilities.parse("its visibility", r.Visibility)
	out := &yarnpb.LocalResource{
		Resource: &yarnpb.URL{Scheme: &where.Scheme, Host: new(strings.TrimSuffix(where.Host, ":"+where.Port())), Port: new(int32(port)), File: &where.Path},
		Type:     &kind, Visibility: &visibility, Size: &r.Size.value, Timestamp: &r.Timestamp.value,
	}
	if r.Pattern != "" {
		out.Pattern = &r.Pattern
	}
	return out, err
}
