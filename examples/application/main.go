// Application is a master that runs a command again and again, a few at a time, until one run succeeds.
// Each run finds its number in JOBTRACKER_TASK_INDEX, which suits a search over random seeds.
//
//	go build -o search ./examples/application
//	jobtracker run --application --file search -- ./search sh -c 'test $JOBTRACKER_TASK_INDEX = 7'
package main

import (
	"context"
	"flag"
	"fmt"
	"log"

	"example.com/jobtracker/api"
	"example.com/jobtracker/client"
)

func main() {
	width := flag.Int64("width", 3, "how many runs to have at a time")
	limit := flag.Int64("limit", 100, "how many runs may fail")
	flag.Parse()
	if err := search(context.Background(), flag.Args(), *width, *limit); err != nil {
		log.Fatal(err)
	}
}

func search(ctx context.Context, argv []string, width, limit int64) error {
	master, err := client.NewMaster()
	if err != nil {
		return err
	}
	defer master.Close()
	if _, err := master.Register(ctx, nil); err != nil {
		return err
	}
	for running, failed := int64(0), int64(0); failed < limit; {
		// An ask replaces the last one with its ID, so this is how many more are wanted now.
		ask := &api.Ask{Id: "run", Count: width - running, Resources: &api.Resources{Cpus: 0.5}, Command: &api.Command{Argv: argv}}
		news, err := master.Allocate(ctx, &api.AllocateRequest{Asks: []*api.Ask{ask}, Progress: float64(failed) / float64(limit)})
		if err != nil {
			return err
		}
		running += int64(len(news.Granted) - len(news.Ended))
		for _, run := range news.Ended {
			if run.Attempt.Outcome == api.Attempt_SUCCEEDED {
				fmt.Printf("run %d succeeded on %s\n", run.Index, run.Attempt.Node)
				// This also stops the runs that are left.
				return master.Finish(ctx, &api.FinishApplicationRequest{State: api.Job_SUCCEEDED})
			}
			failed++
		}
	}
	return master.Finish(ctx, &api.FinishApplicationRequest{State: api.Job_FAILED, Diagnostics: fmt.Sprintf("%d runs failed, and none succeeded", limit)})
}
