package devcluster

func stopTasks(string) error { return nil }
