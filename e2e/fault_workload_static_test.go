package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// staticKeyCount is the number of static keys over all databases. They are most of what a reshard copies.
const staticKeyCount = 1200

// staticWorkload reads keys that are written once. Every replica has them, so it ignores the workloadGate.
type staticWorkload struct {
	run *faultRun
	// keys is the same in every database, and the values differ.
	keys []string
}

func getStaticValue(database int, key string) string { return fmt.Sprint(database, "/", key) }

func newStaticWorkload(run *faultRun) *staticWorkload {
	w := &staticWorkload{run: run}
	for i := range staticKeyCount / run.topology.getDatabaseCount() {
		w.keys = append(w.keys, fmt.Sprint("static:", i))
	}
	for _, client := range run.newClients(run.proxies[0]) {
		var requests []faultRequest
		for _, key := range w.keys {
			requests = append(requests, faultRequest{{"SET", key, getStaticValue(client.database, key)}})
		}
		run.retryCheck("the static keys are written", func() error { return requireAcknowledged(client.sendRequests(requests...)...) })
		client.disconnect()
	}
	return w
}

func (w *staticWorkload) runClient(ctx context.Context, proxy *faultProxy, random *rand.Rand) {
	clients := w.run.newClients(proxy)
	defer clients.disconnectAll()
	for waitForTick(ctx, 50*time.Millisecond) {
		const pipelineDepth = 4
		first := random.IntN(len(w.keys) - pipelineDepth + 1)
		for _, result := range w.readKeys(clients[random.IntN(len(clients))], w.keys[first:first+pipelineDepth]) {
			w.run.report.countResult("static", result)
		}
	}
}

func (w *staticWorkload) readKeys(client *proxyClient, keys []string) []requestResult {
	var requests []faultRequest
	for _, key := range keys {
		requests = append(requests, faultRequest{{"GET", key}})
	}
	results := client.sendRequests(requests...)
	w.run.report.addViolation(checkStaticValues(client.database, keys, results))
	return results
}

func checkStaticValues(database int, keys []string, results []requestResult) error {
	var wrongValues []error
	for i, result := range results {
		if result.outcome == outcomeAcknowledged && result.text != getStaticValue(database, keys[i]) {
			wrongValues = append(wrongValues, fmt.Errorf("    GET %s => %s", keys[i], result))
		}
	}
	if len(wrongValues) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d static keys in database %d are wrong:\n%w", len(wrongValues), len(keys), database, errors.Join(wrongValues[:min(3, len(wrongValues))]...))
}

func (w *staticWorkload) verifyService() error {
	return w.run.verifyThroughEveryProxy(func(client *proxyClient) error { return requireAcknowledged(w.readKeys(client, w.keys)...) })
}

func (w *staticWorkload) verifyCompleteness() error { return nil }
