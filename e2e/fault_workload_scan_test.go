package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

const completeScanCount = "SCAN iterations for completeness"

// scanOracle checks one SCAN iteration over one database.
type scanOracle struct {
	database int
	// returnCounts has an entry for each static key.
	returnCounts map[string]int
}

func newScanOracle(database int, staticKeys []string) *scanOracle {
	oracle := &scanOracle{database: database, returnCounts: map[string]int{}}
	for _, key := range staticKeys {
		oracle.returnCounts[key] = 0
	}
	return oracle
}

// checkPage holds under any fault.
func (o *scanOracle) checkPage(keys []string) error {
	isInPage := map[string]bool{}
	for _, key := range keys {
		_, isStatic := o.returnCounts[key]
		switch {
		case isInPage[key]:
			return fmt.Errorf("SCAN returned %q twice in one page", key)
		case isStatic:
			o.returnCounts[key]++
		case !strings.HasPrefix(key, getObjectKeyPrefix(o.database)):
			return fmt.Errorf("SCAN returned %q, which was never written to database %d", key, o.database)
		}
		isInPage[key] = true
	}
	return nil
}

// checkCompleteness includes duplicates across pages, which Redis itself returns if a hash table shrinks, as after a reshard.
func (o *scanOracle) checkCompleteness() error {
	for key, count := range o.returnCounts {
		if count != 1 {
			return fmt.Errorf("a SCAN iteration over database %d returned %q %d times, expected once", o.database, key, count)
		}
	}
	return nil
}

type scanWorkload struct {
	run        *faultRun
	staticKeys []string
}

func newScanWorkload(run *faultRun, static *staticWorkload) *scanWorkload {
	return &scanWorkload{run: run, staticKeys: static.keys}
}

func (w *scanWorkload) runClient(ctx context.Context, proxy *faultProxy, random *rand.Rand) {
	clients := w.run.newClients(proxy)
	defer clients.disconnectAll()
	const pageInterval = 80 * time.Millisecond
	for waitForTick(ctx, pageInterval) {
		_ = w.scanDatabase(ctx, clients[random.IntN(len(clients))], pageInterval) // an error reply ends an iteration correctly
	}
}

// scanDatabase runs one iteration, and returns an error if that did not reach its end.
func (w *scanWorkload) scanDatabase(ctx context.Context, client *proxyClient, pageInterval time.Duration) error {
	startTime := time.Now()
	oracle := newScanOracle(client.database, w.staticKeys)
	for cursor := "0"; ; {
		result := client.sendCommand("SCAN", cursor, "COUNT", "100")
		w.run.report.countResult("scan", result)
		if result.outcome != outcomeAcknowledged || len(result.reply.Items) != 2 {
			return fmt.Errorf("SCAN %s => %s", cursor, result)
		}
		w.run.report.addViolation(oracle.checkPage(result.reply.Items[1].Strings()))
		cursor = result.reply.Items[0].Text()
		if cursor == "0" {
			break
		}
		if !waitForTick(ctx, pageInterval) {
			return ctx.Err()
		}
	}
	if w.run.requiresCompleteness(startTime) {
		w.run.report.addViolation(oracle.checkCompleteness())
		w.run.report.addCount(checkedSection, completeScanCount, 1)
	}
	return nil
}

func (w *scanWorkload) verifyService() error { return nil }

func (w *scanWorkload) verifyCompleteness() error {
	return w.run.verifyThroughEveryProxy(func(client *proxyClient) error { return w.scanDatabase(w.run.t.Context(), client, 0) })
}
