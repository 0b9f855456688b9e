package reshard

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ringside-proxy/ringside/backend"
	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
)

const (
	// replicaPatience bounds the wait for a shard's replicas.
	replicaPatience = 30 * time.Second
	// replicaTurn is the longest that the wait keeps the link from its lease.
	replicaTurn = 100 * time.Millisecond
	// unaskedReport is the longest that a replica takes to report its offset without WAIT.
	unaskedReport = 1500 * time.Millisecond
)

var errReplicas = errors.New("not all its replicas have caught up")

// replicationState is a server's INFO replication.
type replicationState struct {
	offset int64
	// addresses and offsets are those of the replicas that are online.
	addresses []string
	offsets   []int64
}

func parseReplicationState(info backend.Info) replicationState {
	state := replicationState{offset: info.Int("master_repl_offset")}
	for name, value := range info {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			fields := backend.ParseInfo(strings.NewReplacer(",", "\n", "=", ":").Replace(value))
			state.addresses = append(state.addresses, fields["ip"]+":"+fields["port"])
			state.offsets = append(state.offsets, fields.Int("offset"))
		}
	}
	return state
}

// listReplicas returns the addresses of the online replicas of each site that answers.
func listReplicas(sites placement.Sites) map[string][]string {
	addresses := make([][]string, len(sites))
	_ = parallel.Each(sites, func(i int, site placement.Site) error {
		if site.Conn != nil {
			info, _ := inventory.ReadInfo(site.Conn, "replication") // the preflight reports a failure
			addresses[i] = parseReplicationState(info).addresses
		}
		return nil
	})
	replicas := map[string][]string{}
	for i, site := range sites {
		replicas[site.Shard.Name] = addresses[i]
	}
	return replicas
}

// readReplication returns the state of the link's server. It fails if a replica that the link has seen is no longer
// online: that one may have been promoted, while this server still takes writes that will be discarded.
func (l *link) readReplication() (state replicationState, err error) {
	err = l.use(func(conn *backend.Conn) error {
		info, err := inventory.ReadInfo(conn, "replication")
		state = parseReplicationState(info)
		return err
	})
	if err != nil {
		return state, err
	}
	unmatched := slices.Clone(state.addresses) // replicas behind one NAT can share an address
	for _, address := range l.replicas {
		index := slices.Index(unmatched, address)
		if index < 0 {
			return state, placement.Blame(l.shard.Name, fmt.Errorf("%w: %s has disconnected, as in a failover", errReplicas, address))
		}
		unmatched = slices.Delete(unmatched, index, index+1)
	}
	l.replicas = state.addresses
	return state, nil
}

// awaitReplicas returns once every replica that the link has seen online has its writes.
func (l *link) awaitReplicas(ctx context.Context, timeout time.Duration) error {
	started := time.Now()
	state, err := l.readReplication()
	writtenOffset := state.offset
	for err == nil && len(state.addresses) > 0 {
		var ackCount int
		err = l.use(func(conn *backend.Conn) error {
			reply, err := conn.Do("WAIT", strconv.Itoa(len(state.addresses)), strconv.FormatInt(replicaTurn.Milliseconds(), 10))
			ackCount = int(reply.Int)
			return err
		})
		isRefused := backend.IsRefusal(err) // as by Redis 2.8
		if err != nil && !isRefused {
			return err
		}
		// WAIT only counts, so the list must show that those which acknowledged are still the same replicas.
		state, err = l.readReplication()
		if isRefused {
			timeout = max(timeout, unaskedReport)
			ackCount = len(slices.DeleteFunc(state.offsets, func(offset int64) bool { return offset < writtenOffset }))
		}
		switch {
		case err != nil || ackCount >= len(state.addresses):
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case time.Since(started) > timeout:
			return placement.Blame(l.shard.Name, fmt.Errorf("%w: %d of %d within %s", errReplicas, ackCount, len(state.addresses), timeout))
		case isRefused:
			time.Sleep(replicaTurn / 4)
		}
	}
	return err
}

// replicate waits for the replicas of the servers that have any.
func (m *mover) replicate(ctx context.Context, links []*link) error {
	return parallel.Each(byServer(links), func(_ int, server []*link) error {
		if len(server) > 1 && len(server[0].replicas) == 0 {
			if state, err := server[0].readReplication(); err != nil || len(state.addresses) == 0 {
				return err
			}
		}
		return parallel.Each(server, func(_ int, l *link) error { return m.awaitReplicas(ctx, l) })
	})
}

func (m *mover) awaitReplicas(ctx context.Context, l *link) error {
	if !m.rescuing && !l.header.Phase.Decided() && l.header.Phase != placement.Sealed {
		return l.awaitReplicas(ctx, replicaPatience)
	}
	// Every replica has the copies, or they are being deleted. Stopping would only keep keys waiting.
	err := l.awaitReplicas(ctx, holdGrace)
	if errors.Is(err, errReplicas) {
		m.logger.Warn("going on without a replica", "reason", err)
		l.replicas = nil
		return nil
	}
	return err
}

// confirmPrimaries checks that each shard's address still leads to the server of its link. One new connection serves
// for all the databases behind one address.
func confirmPrimaries(ctx context.Context, links []*link) error {
	isListed := map[string]bool{}
	distinct := slices.DeleteFunc(slices.Clone(links), func(l *link) bool {
		endpoint := l.shard.Endpoint()
		endpoint.Database = 0
		isRepeated := isListed[endpoint.Location()]
		isListed[endpoint.Location()] = true
		return isRepeated || endpoint.Embedded
	})
	return parallel.Each(distinct, func(_ int, l *link) error { return l.confirmPrimary(ctx) })
}

// confirmPrimary also reads the record over the new connection, for servers that report no run_id, or all the same one.
func (l *link) confirmPrimary(ctx context.Context) error {
	fresh, err := l.shard.ConfirmPrimary(ctx, l.conn)
	if err != nil {
		return placement.Blame(l.shard.Name, err)
	}
	defer fresh.Close()
	header, err := placement.ReadHeader(fresh)
	if err == nil && header != l.header {
		err = placement.ErrChanged
	}
	return placement.Blame(l.shard.Name, err)
}
