package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"example.com/jobtracker/internal/base/units"
	"example.com/jobtracker/internal/hadoop/yarn/yarnpb"
	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/unpack"
)

const (
	maxResources    = 10_000
	parallelFetches = 4
	// slowFetch is when a fetch is worth a line in the log.
	slowFetch = 5 * time.Second
	// wildcard, as the last part of a resource's name, puts each entry of that folder in the working folder.
	wildcard = "*"
)

// localize fetches a context's resources, and links them into the folder work.
func localize(ctx context.Context, params Params, spec *yarnpb.ContainerLaunchContext, work string) error {
	if len(spec.LocalResources) > maxResources {
		return fmt.Errorf("the launch context has %d resources, and the limit is %d; pack them into an archive", len(spec.LocalResources), maxResources)
	}
	stores, err := storesFor(params.User, spec)
	if err != nil {
		return err
	}
	defer stores.Close()
	paths := make([]string, len(spec.LocalResources))
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(parallelFetches)
	for i, entry := range spec.LocalResources {
		fetches.Go(func() (err error) {
			if paths[i], err = obtain(ctx, params, stores, entry.Value); err != nil {
				return fmt.Errorf("cannot fetch the resource %.200q: %w", entry.GetKey(), err)
			}
			return nil
		})
	}
	if err := fetches.Wait(); err != nil {
		return err
	}
	root, err := os.OpenRoot(work)
	if err != nil {
		return err
	}
	defer root.Close()
	for i, entry := range spec.LocalResources {
		if err := link(root, entry.GetKey(), paths[i]); err != nil {
			return fmt.Errorf("cannot place the resource %.200q in the container's folder: %w", entry.GetKey(), err)
		}
	}
	return nil
}

// storesFor lets a context bring credentials. Without them, HDFS is read as the application's user.
func storesFor(user string, spec *yarnpb.ContainerLaunchContext) (*storage.Client, error) {
	const hdfsUser = "HADOOP_USER_NAME"
	own := map[string]string{hdfsUser: user}
	for _, entry := range spec.Environment {
		if name := entry.GetKey(); name == hdfsUser {
			own[name] = entry.GetValue()
		} else if strings.HasPrefix(name, "AWS_") && entry.GetValue() != "" {
			// AWS's library reads only the environment, and this process is the container's own.
			if err := os.Setenv(name, entry.GetValue()); err != nil {
				return nil, err
			}
		}
	}
	return &storage.Client{HadoopEnv: func(name string) string { return cmp.Or(own[name], os.Getenv(name)) }}, nil
}

func link(root *os.Root, name, target string) error {
	if !filepath.IsLocal(name) {
		return errors.New("its name must be a relative path that stays inside the folder")
	}
	if filepath.Base(name) != wildcard {
		return replaceLink(root, name, target)
	}
	entries, err := os.ReadDir(target)
	for _, entry := range entries {
		err = errors.Join(err, replaceLink(root, entry.Name(), filepath.Join(target, entry.Name())))
	}
	return err
}

func replaceLink(root *os.Root, name, target string) error {
	if _, err := root.Readlink(name); err == nil {
		_ = root.Remove(name) // if it stays, Symlink says so
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	return root.Symlink(target, name)
}

// obtain returns where a resource is on this node, and fetches it if no container has yet.
func obtain(ctx context.Context, params Params, stores *storage.Client, resource *yarnpb.LocalResource) (string, error) {
	url := resource.GetResource()
	if !strings.HasPrefix(url.GetFile(), "/") {
		return "", fmt.Errorf("its path %.200q is not absolute", url.GetFile())
	}
	host := url.GetHost()
	if url.GetPort() > 0 {
		host += ":" + strconv.Itoa(int(url.GetPort()))
	}
	location := url.GetFile()
	if url.GetScheme() != "" {
		location = url.GetScheme() + "://" + host + location
	}
	// As in Hadoop, a bare path is on the node's default file system.
	source, err := stores.Resolve(location, "hdfs:///")
	if err != nil {
		return "", err
	}
	key, cache := keyOf(source.String(), resource.GetTimestamp(), resource.GetSize(), resource.GetType(), resource.GetPattern()), params.CacheDir
	if resource.GetVisibility() == yarnpb.LocalResourceVisibility_APPLICATION {
		cache = filepath.Join(params.ApplicationDir, "cache")
	} else if err := pin(params.ApplicationDir, key); err != nil {
		return "", err
	}
	return cached(cache, key, source.Base(), func(target string) error {
		defer time.AfterFunc(slowFetch, func() {
			fmt.Fprintf(os.Stderr, "jobtracker: fetching %s (%s)\n", source, units.Bytes(resource.GetSize()))
		}).Stop()
		return fetch(ctx, stores, source, resource, target)
	})
}

func fetch(ctx context.Context, stores *storage.Client, source storage.Path, resource *yarnpb.LocalResource, target string) error {
	info, err := stores.Stat(ctx, source)
	if err != nil {
		return storage.ExplainUnseen(source, err)
	}
	// Older Java gives a local file's time in whole seconds, and an object store's folders have none.
	got, want := info.ModTime.UnixMilli(), resource.GetTimestamp()
	if got != want && got-got%1000 != want && !info.ModTime.IsZero() {
		return fmt.Errorf("%s changed on src filesystem: its time is %d, and the application expects %d; submit it again", source, got, want)
	}
	if info.IsDir || resource.GetType() == yarnpb.LocalResourceType_FILE || !unpack.IsArchive(source.Name) {
		return download(ctx, stores, info, target)
	}
	keepsJar := resource.GetType() == yarnpb.LocalResourceType_PATTERN && strings.HasSuffix(strings.ToLower(source.Name), ".jar")
	archive := source.Name
	if keepsJar || !source.IsLocal() {
		archive = filepath.Join(filepath.Dir(target), "archive")
		if err := download(ctx, stores, info, archive); err != nil {
			return err
		}
		defer os.Remove(archive)
	}
	if !keepsJar {
		return unpack.Extract(ctx, archive, target, unpack.Limits{})
	}
	wanted := func(string) bool { return true }
	// Java's patterns can do more than Go's, and too many files do no harm.
	if pattern, err := regexp.Compile("^(?:" + resource.GetPattern() + ")$"); err == nil && resource.Pattern != nil {
		wanted = pattern.MatchString
	}
	if err := unpack.ExtractSome(ctx, archive, target, unpack.Limits{}, wanted); err != nil {
		return err
	}
	return os.Rename(archive, filepath.Join(target, source.Base()))
}

func download(ctx context.Context, stores *storage.Client, source storage.Info, target string) error {
	tree, err := stores.ListTree(ctx, source)
	if err == nil {
		err = stores.Download(ctx, tree, target, 0o600)
	}
	return storage.ExplainUnseen(source.Path, err)
}
