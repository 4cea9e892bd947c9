package storage

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"example.com/jobtracker/internal/storage/hadoopconf"
)

// JobSettings is what a job takes from its submitter, so that its tasks use the stores that the submitter
// checked, and protect what they write as the submitter would. It holds no credentials: a task has those of its
// own account and environment, all of which its commands can read too, so naming an endpoint gains a user nothing.
type JobSettings struct {
	// Where says where the stores are. A cluster at version 1 leaves it out.
	Where map[string]string
	// Binding protects data, or was asked for by name. A job cannot run without it.
	Binding map[string]string
	// Secrets are variables for the job's sealed environment. Binding refers to them.
	Secrets map[string]string `json:"-"`
}

// commandVariables are the entries of Where that are for a job's commands, which may call the stores themselves.
var commandVariables = []string{"AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", DefaultFSVariable}

// SettingsFor gathers the settings of a job, and refuses any that cannot be applied. It asks no store.
// Where the job's own environment says where a store is, it is left to do so.
func (c *Client) SettingsFor(ctx context.Context, output Path, inputs []Path, env map[string]string) (JobSettings, error) {
	j := JobSettings{Where: map[string]string{}, Binding: map[string]string{}, Secrets: map[string]string{}}
	var seen []Path
	for _, p := range append([]Path{output}, inputs...) {
		var err error
		switch {
		case slices.ContainsFunc(seen, p.SameStore):
			continue
		case p.isS3():
			err = j.addBucket(ctx, c, p.Host, p == output, env)
		case p.Scheme == SchemeHDFS:
			err = j.addHDFS(c, p.Host, p == output, env)
		}
		seen = append(seen, p)
		if err != nil {
			return j, pathError("use", p, err)
		}
	}
	defaultFS, _ := c.DefaultFS() // an error has shown already, if any path lies on it
	if root, err := Parse(defaultFS); err == nil && root != localRoot && slices.ContainsFunc(seen, root.Contains) {
		j.addVariable(env, DefaultFSVariable, root.String())
	}
	return j, nil
}

func (j JobSettings) add(name, value string, binding bool) {
	if binding {
		j.Binding[name] = value
	} else {
		j.Where[name] = value
	}
}

func (j JobSettings) addVariable(env map[string]string, name, value string) {
	if value != "" && env[name] == "" {
		j.Where[name] = value
	}
}

func (j JobSettings) addBucket(ctx context.Context, c *Client, bucket string, written bool, env map[string]string) error {
	config, err := c.s3Config(ctx, bucket)
	if err != nil {
		return err
	}
	if _, err := config.credentialSource(); err != nil {
		return err
	}
	s := config.s3a
	_, named := s.find(endpointSetting)
	if fips, _ := s.isOn("endpoint.fips"); fips || config.aws.usesFIPS() {
		named = true
	}
	if named || env["AWS_ENDPOINT_URL"]+env["AWS_ENDPOINT_URL_S3"] == "" {
		j.add(s.forBucket(endpointSetting), config.endpoint.String(), named)
		j.add(s.forBucket(pathStyleSetting), strconv.FormatBool(config.pathStyle), false)
		if !named && config.aws.s3Endpoint(ctx) != "" {
			j.addVariable(env, "AWS_ENDPOINT_URL_S3", config.endpoint.String())
			if os.Getenv("AWS_ENDPOINT_URL") == config.aws.s3Endpoint(ctx) {
				j.addVariable(env, "AWS_ENDPOINT_URL", config.endpoint.String())
			}
		}
	}
	if config.region != "" && env["AWS_REGION"]+env["AWS_DEFAULT_REGION"] == "" {
		j.add(s.forBucket(regionSetting), config.region, false)
		j.addVariable(env, "AWS_REGION", config.aws.region())
		j.addVariable(env, "AWS_DEFAULT_REGION", config.aws.region())
	}
	if !written && config.protection.customerKey == nil {
		return nil
	}
	j.addProtection(s, config.protection)
	return config.protection.unwritable
}

// addProtection adds only what is set, so that a node's own protection applies where the job has none.
func (j JobSettings) addProtection(s s3aSettings, p s3Protection) {
	for _, name := range append(s.under(headerSettings), aclSetting, classSetting) {
		if value := s.get(name); value != "" {
			j.add(s.forBucket(name), value, name != classSetting)
		}
	}
	if s.algorithm() == "" {
		return
	}
	j.Binding[s.forBucket(algorithmSetting)] = s.algorithm()
	// An empty key or context is added too, so that the node's is not paired with the job's algorithm.
	for _, name := range []string{keySetting, contextSetting} {
		j.Binding[s.forBucket(name)] = s.get(name)
	}
	if p.customerKey != nil {
		variable := fmt.Sprint("JOBTRACKER_SSE_C_KEY_", len(j.Secrets))
		j.Secrets[variable], j.Binding[s.forBucket(keySetting)] = s.get(keySetting), "${env."+variable+"}"
	}
}

func (j JobSettings) addHDFS(c *Client, host string, written bool, env map[string]string) error {
	if _, err := c.newHDFS(host); err != nil {
		return err
	}
	conf, _ := c.HadoopConfig() // newHDFS has read it
	service := serviceOf(host)
	list, single := "dfs.ha.namenodes."+service, "dfs.namenode.rpc-address."+host
	names := []string{list, single}
	for _, id := range conf.List(list) {
		names = append(names, "dfs.namenode.rpc-address."+service+"."+id)
	}
	named := slices.ContainsFunc(names, conf.Overridden)
	if slices.ContainsFunc(names, conf.Has) && (named || env["HADOOP_CONF_DIR"] == "") {
		for _, name := range names {
			j.add(name, conf.Get(name), named)
		}
	}
	// How to reach data nodes depends on the machine, so only the job's own word on it travels.
	if conf.Overridden(hostNamesSetting) {
		j.Where[hostNamesSetting] = conf.Get(hostNamesSetting)
	}
	for _, name := range []string{transferProtectionSetting, transferEncryptionSetting} {
		if value := conf.Get(name); value != "" && !strings.EqualFold(value, "false") {
			j.Binding[name] = value
		}
	}
	for name, value := range map[string]string{replicationSetting: conf.Get(replicationSetting), blockSizeSetting: blockSizeOf(conf)} {
		if written && value != "" {
			j.Where[name] = value
		}
	}
	return nil
}

// Client makes the client of a job's task, given the job's other settings and its environment.
func (j JobSettings) Client(settings, env map[string]string) *Client {
	c := &Client{Settings: map[string]string{}, forJob: true}
	for _, layer := range []map[string]string{settings, j.Where, j.Binding} {
		for name, value := range layer {
			if KindOf(name) == NotForStorage {
				continue
			}
			c.Settings[name] = hadoopconf.Expand(value, func(reference string) (string, bool) {
				variable, isVariable := strings.CutPrefix(reference, "env.")
				return env[variable], isVariable && env[variable] != ""
			})
		}
	}
	return c
}

// CommandEnv gives, as NAME=value, the variables by which a job's commands find the stores that its tasks use.
func (j JobSettings) CommandEnv() (env []string) {
	for _, name := range commandVariables {
		if j.Where[name] != "" {
			env = append(env, name+"="+j.Where[name])
		}
	}
	return env
}

// CheckJobSettings refuses, among the settings that a job carries in the open, those that are secret or unknown.
func CheckJobSettings(settings map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		switch kind := KindOf(name); {
		case kind == Credential, kind == Binding && strings.HasSuffix(name, "key") && isCustomerKey(settings[name]):
			return fmt.Errorf("the storage setting %.200s holds a secret, and would be stored and shown; put it in the job's environment", name)
		case kind == NotForStorage && !slices.Contains(commandVariables, name):
			return fmt.Errorf("%.200q is not a storage setting that a job can carry", name)
		case strings.ContainsRune(settings[name], 0):
			return fmt.Errorf("the storage setting %.200s holds a NUL byte", name)
		}
	}
	return nil
}
