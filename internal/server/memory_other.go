//go:build !linux

package server

import "example.com/jobtracker/internal/base/share"

func memoryLimit() (int64, error) { return share.Unlimited, nil }
