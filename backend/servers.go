package backend

import (
	"context"
	"crypto/rand"
	"maps"
	"strconv"
	"strings"
	"sync"

	"github.com/ringside-proxy/ringside/internal/parallel"
)

// ConnError is the failure of one of the connections given to GroupByServer.
type ConnError struct {
	Index int
	Err   error
}

func (e ConnError) Error() string { return e.Err.Error() }
func (e ConnError) Unwrap() error { return e.Err }

// GroupByServer returns the indexes of conns, grouped by whether the connections see each other in CLIENT LIST.
// A run_id does not prove that, since a clone or a compatible server can repeat one. It renames the connections.
// Its error is a ConnError.
func GroupByServer(conns []*Conn) ([][]int, error) {
	prefix := "ringside:tool-" + rand.Text() + "-"
	remaining := make([]int, len(conns))
	err := parallel.Each(conns, func(i int, conn *Conn) error {
		remaining[i] = i
		if _, err := conn.Do("CLIENT", "SETNAME", prefix+strconv.Itoa(i)); err != nil {
			return ConnError{i, err}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	var groups [][]int
	for len(remaining) > 0 {
		clientList, err := conns[remaining[0]].Do("CLIENT", "LIST")
		if err != nil {
			return nil, ConnError{remaining[0], err}
		}
		isListed := map[string]bool{}
		for _, text := range strings.Split(clientList.Text(), prefix)[1:] {
			index, _, _ := strings.Cut(text, " ")
			isListed[index] = true
		}
		group := []int{remaining[0]}
		var others []int
		for _, i := range remaining[1:] {
			if isListed[strconv.Itoa(i)] {
				group = append(group, i)
			} else {
				others = append(others, i)
			}
		}
		groups = append(groups, group)
		remaining = others
	}
	return groups, nil
}

// serverRegistry assigns Facts.Server: one identifier to all addresses that lead to one server.
type serverRegistry struct {
	mutex     sync.Mutex
	byAddress map[string]registeredServer
}

type registeredServer struct {
	runID, serverID string
	shard           *Shard
	// probeContext is canceled when shard leaves the fleet.
	probeContext context.Context
}

// identifyServer returns the identifier of the shard's server, which has reported runID.
// With an error the identifier is provisional.
func (r *serverRegistry) identifyServer(probeContext context.Context, shard *Shard, runID string) (string, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	address := shard.Address()
	entry := r.byAddress[address]
	if entry.runID != runID {
		maps.DeleteFunc(r.byAddress, func(_ string, other registeredServer) bool { return other.probeContext.Err() != nil })
		serverID, err := r.findServerIDLocked(probeContext, shard, runID)
		if err != nil {
			return runID, err
		}
		entry = registeredServer{runID: runID, serverID: serverID}
	}
	entry.shard = shard
	entry.probeContext = probeContext
	r.byAddress[address] = entry
	return entry.serverID, nil
}

func (r *serverRegistry) findServerIDLocked(ctx context.Context, shard *Shard, runID string) (string, error) {
	for _, other := range r.byAddress {
		if other.runID != runID {
			continue
		}
		isSame, err := isSameServer(ctx, shard, other.shard)
		if err != nil || isSame {
			return other.serverID, err
		}
	}
	return runID + "@" + shard.Address(), nil
}

// isSameServer compares two shards that report one run_id. The run_id decides where CLIENT LIST is denied.
func isSameServer(ctx context.Context, first, second *Shard) (bool, error) {
	var conns []*Conn
	for _, shard := range []*Shard{first, second} {
		conn, err := shard.Dial(ctx, DialOptions{})
		if err != nil {
			return false, err
		}
		defer conn.Close()
		conns = append(conns, conn)
	}
	groups, err := GroupByServer(conns)
	if IsRefusal(err) {
		return true, nil
	}
	return len(groups) == 1, err
}
