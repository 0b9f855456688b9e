package protocol

import (
	"errors"
	"slices"

	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/ring"
)

// proxy serves keys by its Reconciler, and does the I/O that this asks for as the real one does.
type proxy struct {
	*actor
	spec       ring.Spec
	reconciler placement.Reconciler
	// reads are in flight. Each is taken from the server in one step, and delivered in a later one.
	reads []pendingRead
	job   placement.Job

	links    map[string]*conn
	admitted map[string]*placement.Record
}

type pendingRead struct {
	name    string
	reading *placement.Reading
}

func newProxy(a *actor, spec ring.Spec) *proxy {
	p := &proxy{actor: a, spec: spec, links: map[string]*conn{}, admitted: map[string]*placement.Record{}}
	p.configure(nil)
	return p
}

// configure applies the actor's config, which replaces the previous one.
func (p *proxy) configure(previous map[string]string) {
	var shards []placement.ShardConfig
	for _, name := range p.getShardNames() {
		isNew := previous[name] != p.config[name]
		shards = append(shards, placement.ShardConfig{Name: name, Endpoint: p.config[name], IsOwner: p.spec.Position(name) >= 0, IsNew: isNew})
		if isNew {
			p.reads = slices.DeleteFunc(p.reads, func(read pendingRead) bool { return read.name == name })
			delete(p.links, name)
		}
	}
	p.reconciler.Configure(placement.Mode{Record: true, Guard: true}, shards)
}

// getView returns the record that the proxy serves by, or nil.
func (p *proxy) getView() *placement.Record {
	if stage, record, _ := p.reconciler.GetStage(); stage == placement.Following {
		return record
	}
	return nil
}

func (p *proxy) run() {
	for !p.dead {
		roll := p.random.IntN(12)
		if p.getView() != nil && roll > 2 {
			p.request(p.random.IntN(keyCount), roll%3)
		} else {
			p.reconcile()
		}
		p.dead = p.dead || !p.yield(struct{}{})
	}
}

// reconcile does one piece of the I/O that is due.
func (p *proxy) reconcile() {
	if p.random.IntN(4) == 0 {
		p.reconciler.RequestRead(p.pickName()) // an announcement
	}
	switch {
	case p.job.Kind != placement.NoJob && (len(p.reads) == 0 || p.random.IntN(2) == 0):
		result := p.runJob(p.job)
		p.job = placement.Job{}
		p.reconciler.FinishJob(result, p.getTime(), p.random.Float64())
	case len(p.reads) > 0:
		p.advanceRead(p.random.IntN(len(p.reads)))
	}
	actions := p.reconciler.Step(p.getTime())
	for _, name := range actions.Reads {
		p.reads = append(p.reads, pendingRead{name: name})
	}
	if actions.Job.Kind != placement.NoJob {
		p.job = actions.Job
	}
}

func (p *proxy) advanceRead(index int) {
	read := p.reads[index]
	p.reads = slices.Delete(p.reads, index, index+1)
	if read.reading == nil {
		read.reading = new(p.applyMutation(read.name, p.readOnce(read.name), p.getView()))
		if p.random.IntN(3) == 0 {
			p.reads = append(p.reads, read)
			return
		}
	}
	if view := p.getView(); p.disabled == ruleNoReturn && view != nil && read.reading.Record != nil && read.reading.Record.Layout < view.Layout {
		*p = *newProxy(p.actor, p.spec)
		return
	}
	p.reconciler.FinishRead(read.name, *read.reading, p.getTime())
}

// applyMutation falsifies the part of a reading that the disabled rule judges by. record may be nil.
func (a *actor) applyMutation(name string, reading placement.Reading, record *placement.Record) placement.Reading {
	switch {
	case a.disabled == ruleAllAnswer && record == nil:
		reading.Err = nil
	case a.disabled == ruleDeployment && reading.Err != nil && record == nil:
		reading.Err = placement.ErrUnreadable // an answer that says nothing
	case a.disabled == ruleCreationLease:
		reading.Leased = false
	case record == nil || len(record.Identities[name].Endpoints) == 0:
	case a.disabled == ruleKnownEndpoint && reading.Record == nil:
		reading.Endpoint = record.Identities[name].Endpoints[0]
	case a.disabled == ruleOldBackup && reading.Record != nil && reading.Record.Layout < record.Layout:
		reading.Record = record
	case a.disabled == ruleFormerServer && reading.Header.Epoch < record.Identities[name].SinceEpoch,
		a.disabled == ruleResidualKeys && reading.Record != nil && reading.Record.Phase != placement.Stable && record.Phase == placement.Stable:
		reading.Server = record.Identities[name].Server
	case a.disabled == ruleLostVote && reading.Record != nil && reading.Record.Copied:
		uncopied := *reading.Record
		uncopied.Copied = false
		reading.Record = &uncopied
	}
	return reading
}

func (p *proxy) runJob(job placement.Job) placement.JobResult {
	if job.Kind == placement.RepairJob {
		return p.repairShards(job)
	}
	conns, readings := p.visit(p.getShardNames())
	defer closeAll(conns)
	for name, reading := range readings {
		readings[name] = p.applyMutation(name, reading, job.Record)
	}
	switch job.Kind {
	case placement.CreateJob:
		record := readings.NewFirstRecord(p.newDeploymentID(), p.spec)
		if record != nil && !p.auditKeys(record, conns) {
			return placement.JobResult{Refusal: errors.New("the keys do not fit")}
		} else if record != nil {
			return p.writeEverywhere(record, conns, true)
		}
	case placement.RecreateJob:
		if !readings.AreAllLost(job.Record) || readings.CheckAllAnswered() != nil {
			break
		} else if p.disabled != ruleKeyAudit && !p.auditKeys(job.Record, conns) {
			return placement.JobResult{IsObsolete: true}
		}
		return p.writeEverywhere(job.Record, conns, false)
	case placement.RegisterJob:
		next, holders := readings.PlanRegistration(job.Record)
		if next != nil && !slices.ContainsFunc(holders, func(name string) bool { return !p.swap(conns[name], readings[name].Header, next) }) {
			return placement.JobResult{Record: next}
		}
	default:
		p.fail("unexpected job %d", job.Kind)
	}
	return placement.JobResult{}
}

// auditKeys stands for the sample of stored keys. Every shard that is in force has many more than the simulated
// ones, so another placement never fits.
func (p *proxy) auditKeys(record *placement.Record, conns map[string]*conn) bool {
	for _, name := range p.getShardNames() {
		if p.inForce == nil || conns[name].closed && p.disabled == ruleAllAnswer {
			continue
		}
		if p.inForce.Current.Position(name) >= 0 && record.Current.Digest() != p.inForce.Current.Digest() {
			return false
		}
		for key, value := range conns[name].server.values {
			if value > 0 && owner(record.Current, key) != name && record.Other == nil {
				return false
			}
		}
	}
	return true
}

func (p *proxy) writeEverywhere(record *placement.Record, conns map[string]*conn, isLeased bool) placement.JobResult {
	var written []*conn
	for _, name := range slices.Sorted(slices.Values(record.Members())) {
		c := conns[name]
		if p.disabled == ruleAllAnswer && c.closed {
			continue
		}
		if !p.swap(c, placement.Header{}, record) {
			for _, c := range written {
				p.swap(c, record.Header(c.server.name), nil)
			}
			return placement.JobResult{}
		}
		c.server.isLeased = isLeased
		written = append(written, c)
	}
	for _, c := range written {
		p.reach(c)
		c.server.isLeased = false // or it expires
		c.server.unreplicated = nil
	}
	return placement.JobResult{Record: record}
}

func (p *proxy) repairShards(job placement.Job) placement.JobResult {
	record := job.Record
	conns, readings := map[string]*conn{}, placement.Readings{}
	defer closeAll(conns)
	for _, name := range job.Shards {
		conns[name] = p.dial(name)
		if p.reach(conns[name]) {
			conns[name].name = record.Header(name).ClientName("")
		}
		readings[name] = p.applyMutation(name, p.read(conns[name]), record)
	}
	for _, name := range p.shuffled(record.Members()) {
		if conns[name] != nil || p.config[name] == "" {
			continue
		}
		readings[name] = p.readOnce(name)
		if header := readings[name].Header; header.Deployment == record.Deployment && header.Compare(record.Header(name)) >= 0 {
			break
		}
	}
	if !readings.IsLatest(record) && p.disabled != ruleWitness {
		return placement.JobResult{HasNoWitness: true}
	}
	result := placement.JobResult{ShardRefusals: map[string]error{}}
	for _, name := range readings.Behind(record) {
		refusal := readings[name].CheckUnrecordedKeys(record, name, job.LastServers[name])
		switch c := conns[name]; {
		case c == nil:
		case c.server.wasRestored && p.disabled != ruleUnrecordedBackup && refusal != nil:
			result.ShardRefusals[name] = refusal
		default:
			p.swap(c, readings[name].Header, record)
		}
	}
	return result
}

// The kinds of request.
const (
	get = iota
	set
	del
)

// request reports whether the key was served.
func (p *proxy) request(key, kind int) bool {
	view := p.getView()
	name := owner(view.Current, key)
	if view.Phase.Holds() && owner(*view.Other, key) != name || p.reconciler.GetRefusal(name) != nil {
		return false
	}
	c := p.handshake(name, view)
	if c == nil || !p.reach(c) {
		return false
	}
	s := c.server
	switch {
	case s.role == roleForeign:
		p.fail("key %d was served by a server outside the deployment, as shard %s", key, name)
	case s.role == roleDeposed:
		return true
	case p.isUnknown[key] && s.values[key] != stray:
		p.truth[key] = s.values[key]
		p.isUnknown[key] = false
	case s.values[key] != p.truth[key]:
		p.fail("key %d is %d on shard %s, by epoch %d (%s); the last write was %d", key, s.values[key], name, view.Epoch, view.Phase, p.truth[key])
	}
	if kind != get {
		p.write(s, key, kind)
	}
	return true
}

func (p *proxy) write(s *server, key, kind int) {
	p.truth[key] = 0
	if kind == set {
		p.truth[key] = p.nextID()
	}
	// Clients' writes replicate at once, with all before them, so that any loss is the protocol's.
	s.values[key] = p.truth[key]
	s.unreplicated = nil
	for _, c := range s.conns {
		if c.changed != nil {
			c.changed[key] = true
		}
	}
}

// handshake returns a connection that may carry the view's keys, or nil.
func (p *proxy) handshake(name string, view *placement.Record) *conn {
	if p.links[name] == nil || p.links[name].closed {
		p.links[name] = p.dial(name)
		p.admitted[name] = nil
	}
	c, header := p.links[name], view.Header(name)
	if p.admitted[name] == view {
		return c
	}
	p.admitted[name] = nil
	if p.reach(c) {
		c.name = header.ClientName("")
	}
	if stored := p.read(c); stored.Err != nil || !header.Admits(stored.Header) {
		p.reconciler.RequestRead(name)
		return nil
	}
	p.admitted[name] = view
	return c
}
