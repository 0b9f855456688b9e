package testserver

import (
	"slices"
	"strconv"
	"strings"
	"testing"
)

const (
	clusterSlots     = 16384
	clusterPrimaries = 3
)

// ClusterOptions describes a Redis Cluster of three primaries.
type ClusterOptions struct {
	Replicas bool    // gives each primary one replica
	Server   Options // for every node
}

// Cluster is a running Redis Cluster. Each primary starts with a third of the
// slots, in order. It needs Redis 7.0 or later.
type Cluster struct {
	// Primaries and Replicas pair up by position. Failover swaps a pair.
	Primaries, Replicas []*Redis

	t testing.TB
}

// StartCluster returns once every node sees the whole Cluster.
func StartCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	cluster := &Cluster{t: t}
	var nodes []*Redis
	var busPorts []string
	start := func() *Redis {
		busPort, server := Port(FreeAddr(t)), options.Server
		server.Config = append([]string{
			"cluster-enabled yes", "cluster-port " + busPort, "cluster-node-timeout 2000",
			"cluster-require-full-coverage no", "cluster-allow-replica-migration no", "hz 50",
		}, server.Config...)
		if server.TLS != nil {
			server.Config = append(server.Config, "tls-cluster yes")
		}
		node := StartRedisWith(t, server)
		node.Text("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(len(nodes)+1))
		nodes, busPorts = append(nodes, node), append(busPorts, busPort)
		return node
	}
	for i := range clusterPrimaries {
		first, last := i*clusterSlots/clusterPrimaries, (i+1)*clusterSlots/clusterPrimaries-1
		primary := start()
		primary.Text("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(first), strconv.Itoa(last))
		cluster.Primaries = append(cluster.Primaries, primary)
		if options.Replicas {
			cluster.Replicas = append(cluster.Replicas, start())
		}
	}
	for i, node := range nodes {
		for j, other := range nodes[:i] {
			node.Text("CLUSTER", "MEET", "127.0.0.1", Port(other.Addr), busPorts[j])
		}
	}
	for i, replica := range cluster.Replicas {
		id := cluster.Primaries[i].Text("CLUSTER", "MYID")
		Eventually(t, "a replica knows its primary", func() bool { return replica.Text("CLUSTER", "REPLICATE", id) == "OK" })
	}
	for _, replica := range cluster.Replicas {
		replica.waitInSync()
	}
	for _, node := range nodes {
		Eventually(t, "a node sees the whole Cluster", func() bool {
			info := node.Text("CLUSTER", "INFO")
			return InfoField(info, "cluster_state") == "ok" &&
				InfoField(info, "cluster_slots_ok") == strconv.Itoa(clusterSlots) &&
				strings.Count(node.Text("CLUSTER", "NODES"), "slave") == len(cluster.Replicas)
		})
	}
	return cluster
}

// URL returns the address of one seed node.
func (c *Cluster) URL() string { return c.Primaries[0].URL() }

// BeginMove marks a slot as migrating, so that its absent keys answer ASK.
func (c *Cluster) BeginMove(slot int, from, to *Redis) {
	c.t.Helper()
	c.setSlot(to, slot, "IMPORTING", from)
	c.setSlot(from, slot, "MIGRATING", to)
}

// FinishMove migrates the slot's keys one by one and hands the slot over.
func (c *Cluster) FinishMove(slot int, from, to *Redis) {
	c.t.Helper()
	source := from.Client()
	defer source.Close()
	for {
		keys := source.Do("CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), "100").Items
		if len(keys) == 0 {
			break
		}
		for _, key := range keys {
			migrate := []string{"MIGRATE", "127.0.0.1", Port(to.Addr), string(key.Bytes), "0", "10000"}
			if to.options.Password != "" {
				migrate = append(migrate, "AUTH", to.options.Password)
			}
			if reply := source.Text(migrate...); reply != "OK" && reply != "NOKEY" {
				c.t.Fatalf("MIGRATE: %s", reply)
			}
		}
	}
	c.setSlot(to, slot, "NODE", to)
	for _, primary := range c.Primaries {
		if primary != to {
			c.setSlot(primary, slot, "NODE", to)
		}
	}
}

// MoveSlot moves a slot with its keys, as redis-cli --cluster reshard does.
func (c *Cluster) MoveSlot(slot int, from, to *Redis) {
	c.t.Helper()
	c.BeginMove(slot, from, to)
	c.FinishMove(slot, from, to)
}

func (c *Cluster) setSlot(node *Redis, slot int, state string, subject *Redis) {
	c.t.Helper()
	if reply := node.Text("CLUSTER", "SETSLOT", strconv.Itoa(slot), state, subject.Text("CLUSTER", "MYID")); reply != "OK" {
		c.t.Fatalf("CLUSTER SETSLOT %d %s: %s", slot, state, reply)
	}
}

// Failover promotes the replica at a position without losing a write, or, if
// the primary has been killed, waits for the Cluster to do so.
func (c *Cluster) Failover(position int) {
	c.t.Helper()
	primary, replica := c.Primaries[position], c.Replicas[position]
	if primary.Running() {
		if reply := replica.Text("CLUSTER", "FAILOVER"); reply != "OK" {
			c.t.Fatalf("CLUSTER FAILOVER: %s", reply)
		}
	}
	c.Primaries[position], c.Replicas[position] = replica, primary
	id := replica.Text("CLUSTER", "MYID")
	for _, node := range slices.Concat(c.Primaries, c.Replicas) {
		Eventually(c.t, "a node sees the replica promoted", func() bool {
			if !node.Running() {
				return true
			}
			_, line, _ := strings.Cut("\n"+node.Text("CLUSTER", "NODES"), "\n"+id)
			line, _, _ = strings.Cut(line, "\n")
			return strings.Contains(line, "master")
		})
	}
}
