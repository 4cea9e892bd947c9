package storage

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/minio/minio-go/v7"
)

func (s *s3Store) deleteKey(ctx context.Context, key string) error {
	return ignoreMissing(s.do(ctx, func() error { return s.core.RemoveObject(ctx, s.bucket, key, minio.RemoveObjectOptions{}) }))
}

// deleteKeys removes objects, then their folders up to top, which a server with real folders would keep.
func (s *s3Store) deleteKeys(ctx context.Context, top Path, keys []string) error {
	var files []string
	folders := map[int][]string{} // by depth
	seen := map[string]bool{}
	for _, key := range keys {
		if !strings.HasSuffix(key, "/") {
			files = append(files, key)
		}
		dir, _ := path.Split(key)
		for dir != "" && strings.HasPrefix(dir, prefixOf(top)) && !seen[dir] {
			seen[dir] = true
			depth := strings.Count(dir, "/")
			folders[depth] = append(folders[depth], dir)
			dir, _ = path.Split(strings.TrimSuffix(dir, "/"))
		}
	}
	err := inParallel(ctx, files, s.deleteKey)
	for _, depth := range slices.Backward(slices.Sorted(maps.Keys(folders))) {
		if err == nil {
			err = inParallel(ctx, folders[depth], s.deleteKey)
		}
	}
	return err
}

// keys lists everything under a folder, its own marker included.
func (s *s3Store) keys(ctx context.Context, dir Path, limit int) ([]string, error) {
	objects, err := s.objects(ctx, prefixOf(dir), true, limit)
	return keysOf(objects), err
}

func keysOf(objects []minio.ObjectInfo) []string {
	keys := make([]string, len(objects))
	for i, object := range objects {
		keys[i] = object.Key
	}
	return keys
}

func (s *s3Store) remove(ctx context.Context, p Path) error {
	info, err := s.stat(ctx, p)
	if err != nil {
		return err
	}
	if !info.IsDir {
		return s.deleteKey(ctx, keyOf(p))
	}
	keys, err := s.keys(ctx, p, 2)
	if err != nil {
		return err
	}
	if !slices.Equal(keys, []string{prefixOf(p)}) {
		return syscall.ENOTEMPTY
	}
	return s.deleteKey(ctx, prefixOf(p))
}

// removeAll takes an object alone, since the keys under "data/" are no part of the object "data".
func (s *s3Store) removeAll(ctx context.Context, p Path) error {
	info, err := s.stat(ctx, p)
	if err != nil {
		return ignoreMissing(err)
	}
	if !info.IsDir {
		return s.deleteKey(ctx, keyOf(p))
	}
	keys, err := s.keys(ctx, p, 0)
	if err != nil {
		return ignoreMissing(err)
	}
	// The name itself goes too, for a server that shows a folder as an empty object.
	return cmp.Or(s.deleteKeys(ctx, p, keys), s.deleteKey(ctx, keyOf(p)))
}

func (s *s3Store) rename(ctx context.Context, from, to Path) error {
	info, err := s.stat(ctx, from)
	if err != nil {
		return err
	}
	objects := []minio.ObjectInfo{{Key: keyOf(from), Size: info.Size}}
	if info.IsDir {
		if objects, err = s.objects(ctx, prefixOf(from), true, 0); err != nil {
			return err
		}
	}
	err = inParallel(ctx, objects, func(ctx context.Context, object minio.ObjectInfo) error {
		return s.copyObject(ctx, object, keyOf(to)+strings.TrimPrefix(object.Key, keyOf(from)))
	})
	if err != nil {
		return err
	}
	return s.deleteKeys(ctx, from, keysOf(objects))
}

// maxCopyBytes is the most that S3 copies in one call.
const maxCopyBytes = 5 << 30

func (s *s3Store) copyObject(ctx context.Context, object minio.ObjectInfo, target string) error {
	if strings.HasSuffix(object.Key, "/") {
		return s.put(ctx, target, nil, minio.PutObjectOptions{ContentType: folderType})
	}
	source, err := s.head(ctx, object.Key)
	if err = cmp.Or(err, s.protection.unwritable); err != nil {
		return err
	}
	from := minio.CopySrcOptions{Bucket: s.bucket, Object: object.Key, Encryption: s.protection.customerKey}
	to := minio.CopyDestOptions{Bucket: s.bucket, Object: target, Encryption: s.protection.forCopyOf(source)}
	err = s.do(ctx, func() (err error) {
		if object.Size <= maxCopyBytes {
			_, err = s.core.Client.CopyObject(ctx, to, from)
		} else {
			// This copies by parts whatever the size, and loses the object's content type.
			_, err = s.core.ComposeObject(ctx, to, from)
		}
		return err
	})
	if err != nil {
		return err
	}
	return s.confirmEncrypted(ctx, target)
}
