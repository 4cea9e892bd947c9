package storage_test

import (
	"testing"

	"example.com/jobtracker/internal/storage"
	"example.com/jobtracker/internal/storage/storagetest"
)

func localBackend(t testing.TB) storagetest.Backend {
	return storagetest.Backend{Root: storage.Path{Scheme: storage.SchemeFile, Name: t.TempDir()}}
}

func TestLocalConformance(t *testing.T) { storagetest.Run(t, localBackend(t)) }
