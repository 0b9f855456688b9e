package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// objectKeyPrefix starts the key of every object, followed by the database.
	objectKeyPrefix = "object:"
	// activeObjectCount is the number of objects of each kind, over all databases.
	activeObjectCount   = 24
	objectPipelineDepth = 3
	objectBatchInterval = 80 * time.Millisecond
)

// objectModel specifies a kind of object: one key, or several with one hash tag.
type objectModel[State comparable] struct {
	keys []string
	// read must reveal the whole state.
	read modelOperation[State]
	// planWrite chooses a write that suits state. serial counts the object's writes from 1.
	planWrite func(state State, serial int, random *rand.Rand) modelOperation[State]
	// maxWriteCount bounds the size of State.
	maxWriteCount int
}

type trackedObject[State comparable] struct {
	objectModel[State]
	database   int
	oracle     *objectOracle[State]
	writeCount int
	// hasViolation stops further checks, which would repeat the first error.
	hasViolation bool
}

// objectWorkload sends the requests for each object through all proxies in turn, one at a time.
type objectWorkload[State comparable] struct {
	run      *faultRun
	name     string
	newModel func(key string) objectModel[State]
	// batchMutex is read-locked during a batch, so that holding it makes every object idle.
	batchMutex sync.RWMutex

	poolMutex sync.Mutex
	// idle has a FIFO queue for each database.
	idle [][]*trackedObject[State]
	// retired has the objects that take no more writes, until verifyService has read and deleted them.
	retired      []*trackedObject[State]
	createdCount int
}

func newObjectWorkload[State comparable](run *faultRun, name string, newModel func(key string) objectModel[State]) *objectWorkload[State] {
	w := &objectWorkload[State]{run: run, name: name, newModel: newModel}
	w.idle = make([][]*trackedObject[State], run.topology.getDatabaseCount())
	for i := range activeObjectCount {
		w.createObject(i % len(w.idle))
	}
	return w
}

func getObjectKeyPrefix(database int) string { return fmt.Sprint(objectKeyPrefix, database, ":") }

// createObject never reuses a key, since an unknown write to a deleted object may still run.
func (w *objectWorkload[State]) createObject(database int) {
	w.createdCount++
	key := fmt.Sprintf("%s{%s%d}", getObjectKeyPrefix(database), w.name, w.createdCount)
	w.idle[database] = append(w.idle[database], &trackedObject[State]{objectModel: w.newModel(key), database: database, oracle: newObjectOracle[State]()})
}

func (w *objectWorkload[State]) acquireObjects(database int) []*trackedObject[State] {
	w.poolMutex.Lock()
	defer w.poolMutex.Unlock()
	count := min(objectPipelineDepth, len(w.idle[database]))
	objects := slices.Clone(w.idle[database][:count])
	w.idle[database] = w.idle[database][count:]
	return objects
}

func (w *objectWorkload[State]) releaseObject(object *trackedObject[State]) {
	w.poolMutex.Lock()
	defer w.poolMutex.Unlock()
	if object.oracle.acceptsWrites() && object.writeCount < object.maxWriteCount {
		w.idle[object.database] = append(w.idle[object.database], object)
		return
	}
	w.retired = append(w.retired, object)
	w.createObject(object.database)
}

func (w *objectWorkload[State]) runClient(ctx context.Context, proxy *faultProxy, random *rand.Rand) {
	clients := w.run.newClients(proxy)
	defer clients.disconnectAll()
	// The jitter varies which proxy gets an object next.
	for waitForTick(ctx, time.Duration(random.Int64N(int64(2*objectBatchInterval)))) {
		client := clients[random.IntN(len(clients))]
		if client.ensureConnected() == nil {
			w.runBatch(client, random)
		}
	}
}

func (w *objectWorkload[State]) runBatch(client *proxyClient, random *rand.Rand) {
	w.batchMutex.RLock()
	defer w.batchMutex.RUnlock()
	generation, isOpen := w.run.gate.getState()
	if !isOpen {
		return
	}
	objects := w.acquireObjects(client.database)
	var operations []modelOperation[State]
	var requests []faultRequest
	for _, object := range objects {
		operation := object.read
		if random.IntN(4) > 0 {
			object.writeCount++
			operation = object.planWrite(object.oracle.getPossibleState(), object.writeCount, random)
		}
		operations = append(operations, operation)
		requests = append(requests, operation.request)
	}
	results := client.sendRequests(requests...)
	w.run.gate.discardAcknowledgements(generation, results)
	for i, object := range objects {
		w.run.report.countResult(w.name, results[i])
		w.recordResult(object, operations[i], results[i])
		w.releaseObject(object)
	}
}

func (w *objectWorkload[State]) recordResult(object *trackedObject[State], operation modelOperation[State], result requestResult) {
	if object.hasViolation {
		return
	}
	err := object.oracle.recordResult(operation, result)
	if err != nil {
		object.hasViolation = true
		w.run.report.addViolation(fmt.Errorf("%s is not linearizable: %w", object.keys, err))
	}
}

func (w *objectWorkload[State]) verifyService() error {
	w.batchMutex.Lock()
	defer w.batchMutex.Unlock()
	err := w.run.verifyThroughEveryProxy(w.readObjects)
	if err != nil {
		return err
	}
	// The reads above were the last check of these objects, so a failed DEL only leaves a key behind.
	clients := w.run.newClients(w.run.proxies[0])
	defer clients.disconnectAll()
	for _, object := range w.retired {
		clients[object.database].sendCommand(append([]string{"DEL"}, object.keys...)...)
	}
	w.retired = nil
	return nil
}

func (w *objectWorkload[State]) readObjects(client *proxyClient) error {
	objects := slices.DeleteFunc(slices.Concat(w.idle[client.database], w.retired), func(object *trackedObject[State]) bool {
		return object.database != client.database
	})
	var requests []faultRequest
	for _, object := range objects {
		requests = append(requests, object.read.request)
	}
	results := client.sendRequests(requests...)
	for i, object := range objects {
		w.recordResult(object, object.read, results[i])
	}
	return requireAcknowledged(results...)
}

func (w *objectWorkload[State]) verifyCompleteness() error { return nil }

// newReadOperation specifies a request that changes nothing.
func newReadOperation[State comparable](request faultRequest, formatReply func(State) string) modelOperation[State] {
	return modelOperation[State]{request: request, isRead: true, apply: func(state State) (State, string) { return state, formatReply(state) }}
}
