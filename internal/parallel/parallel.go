// Package parallel runs one job for each of many shards.
package parallel

import (
	"cmp"
	"sync"
)

// Width is the most jobs that run at once.
const Width = 128

// Each calls job for every item, waits for all, and returns the first item's
// error of those that failed.
func Each[Item any](items []Item, job func(i int, item Item) error) error {
	failures, running := make([]error, len(items)), make(chan struct{}, Width)
	var jobs sync.WaitGroup
	for i, item := range items {
		running <- struct{}{}
		jobs.Go(func() {
			failures[i] = job(i, item)
			<-running
		})
	}
	jobs.Wait()
	return cmp.Or(failures...)
}
