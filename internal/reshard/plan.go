package reshard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ringside-proxy/ringside/internal/inventory"
	"github.com/ringside-proxy/ringside/internal/parallel"
	"github.com/ringside-proxy/ringside/internal/placement"
	"github.com/ringside-proxy/ringside/internal/reshard/protocol"
	"github.com/ringside-proxy/ringside/internal/transfer"
	"github.com/ringside-proxy/ringside/ring"
)

// planSample is the number of keys, for each database of each shard, from which
// a Plan that is not exact is estimated.
const planSample = 2000

// Plan says what a reshard would do.
type Plan struct {
	// Change is empty if the config's placement is in force.
	Change string `json:"change"`
	// Unfinished is the phase of an earlier reshard that has not ended. Nothing
	// else is known until it has.
	Unfinished placement.Phase `json:"unfinished,omitempty"`
	Flows      []Flow          `json:"flows"`
	// Estimated is true if the flows come from a sample.
	Estimated bool      `json:"estimated"`
	Findings  []Finding `json:"findings"`
}

// Flow is what moves from one shard to another. Bytes is memory at the source.
type Flow struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes"`
}

// Severity is the weight of a Finding.
type Severity string

// The severities. A Refusal can be forced, and a Fault cannot.
const (
	Note    Severity = "note"
	Warning Severity = "warning"
	Refusal Severity = "refusal"
	Fault   Severity = "fault"
)

// Finding is a result of the preflight.
type Finding struct {
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
}

// Total returns the keys and bytes of all flows.
func (p Plan) Total() (keys, bytes int64) {
	for _, flow := range p.Flows {
		keys, bytes = keys+flow.Keys, bytes+flow.Bytes
	}
	return keys, bytes
}

// Obstacle returns the first finding that stops the reshard, or nil.
func (p Plan) Obstacle(force bool) error {
	for _, finding := range p.Findings {
		if finding.Severity == Fault {
			return errors.New(finding.Text)
		} else if finding.Severity == Refusal && !force {
			return errors.New(finding.Text + " (--force overrides this)")
		}
	}
	return nil
}

// planner builds a Plan.
type planner struct {
	*situation
	options         Options
	patience        time.Duration // for proxies with another config
	digest          string        // of the config's placement
	current, target *ring.Ring
	members         placement.Sites
	steps           []protocol.Step

	mutex sync.Mutex
	plan  Plan
	// opaque has, for a source and a destination, a value that only DUMP can read.
	opaque  map[[2]string]value
	surveys []*databaseSurvey
	// proxiedDatabases has the databases that clients are seen to use through a proxy.
	proxiedDatabases map[int]bool
}

func (p *planner) find(severity Severity, format string, args ...any) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.plan.Findings = append(p.plan.Findings, Finding{severity, fmt.Sprintf(format, args...)})
}

// plan returns the steps too, unless there is nothing to do or a Fault.
func (s *situation) plan(ctx context.Context, options Options, exact bool, patience time.Duration) (Plan, []protocol.Step, error) {
	p := &planner{situation: s, options: options, patience: patience, opaque: map[[2]string]value{}, proxiedDatabases: map[int]bool{}, digest: s.cfg.RingSpec().Digest(), plan: Plan{Flows: []Flow{}, Findings: []Finding{}}}
	if s.record.Phase != placement.Stable {
		p.plan.Unfinished = s.record.Phase
		return p.plan, nil, nil
	} else if names := s.readings.GetShardsWithResidualKeys(s.record); len(names) > 0 {
		p.plan.Unfinished = s.readings[names[0]].Header.Phase
		return p.plan, nil, nil
	}
	configured, err := ring.New(s.cfg.RingSpec())
	if err == nil {
		p.current, err = ring.New(s.record.Current)
	}
	if err == nil {
		p.target, err = ring.New(placement.Target(configured, p.current))
	}
	if err != nil {
		return p.plan, nil, err
	}
	if p.plan.Change = placement.Difference(s.record.Current, p.target.Spec()); p.plan.Change == "" {
		return p.plan, nil, nil
	}
	if p.begin(); p.steps != nil {
		if err = p.survey(ctx, exact); err == nil {
			err = p.preflight(ctx)
		}
	}
	order := []Severity{Fault, Refusal, Warning, Note}
	slices.SortFunc(p.plan.Findings, func(a, b Finding) int {
		return cmp.Or(slices.Index(order, a.Severity)-slices.Index(order, b.Severity), cmp.Compare(a.Text, b.Text))
	})
	return p.plan, p.steps, err
}

func (p *planner) begin() {
	var lost []string
	for _, name := range p.options.GiveUp {
		if p.record.Current.Position(name) < 0 {
			p.find(Fault, "shard %q cannot be given up: the placement in force has no such shard", name)
			return
		}
		lost = append(lost, name)
		p.find(Warning, "the keys of shard %q are given up; make sure that its server stays down", name)
	}
	steps, err := protocol.Begin(p.record, p.readings, p.target.Spec(), lost, placement.NewID())
	if err != nil {
		advice := ""
		for _, name := range p.record.Current.Names() {
			if reading, listed := p.readings[name]; !slices.Contains(lost, name) && (!listed || !reading.Answered()) {
				advice = "; a shard stays in the config, with weight 0, until it has been emptied, and one that is gone for good needs --give-up"
			}
		}
		p.find(Fault, "%s%s", err, advice)
		return
	}
	p.steps = steps
	p.members = p.sites.Only(steps[0].Shards)
}

// survey counts what would move, and the misplaced keys of each database.
func (p *planner) survey(ctx context.Context, exact bool) error {
	limit := planSample
	if exact {
		limit = 0
		var waiting []*link
		for _, site := range p.members {
			waiting = append(waiting, &link{shard: site.Shard, conn: site.Conn})
		}
		defer keepOpen(waiting)()
	}
	err := parallel.Each(p.members, func(_ int, site placement.Site) error {
		name := site.Shard.Name
		keys, bytes := map[string]float64{}, map[string]float64{}
		surveys := map[int]*databaseSurvey{}
		estimated := false
		err := inventory.Walk(ctx, site.Shard, p.cfg.AllDatabases(), limit, func(batch inventory.Batch) error {
			var moving [][]byte
			var destinations []string
			if surveys[batch.DB] == nil {
				surveys[batch.DB] = &databaseSurvey{site: site, db: batch.DB}
			}
			for _, key := range batch.Keys {
				to, moves := surveys[batch.DB].addKey(p.current, p.target, key, batch.Weight)
				if moves {
					moving = append(moving, key)
					destinations = append(destinations, to)
				}
			}
			values, err := measure(batch.Conn, moving)
			for i, v := range values {
				if v.kind != absent && !transfer.Supported(v.kind) {
					p.mutex.Lock()
					p.opaque[[2]string{name, destinations[i]}] = v
					p.mutex.Unlock()
				}
				keys[destinations[i]] += batch.Weight
				bytes[destinations[i]] += batch.Weight * float64(v.size)
			}
			estimated = estimated || batch.Weight > 1
			return err
		})
		p.recordSurveys(surveys)
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.plan.Estimated = p.plan.Estimated || estimated
		for to := range keys {
			p.plan.Flows = append(p.plan.Flows, Flow{name, to, int64(keys[to]), int64(bytes[to])})
		}
		return placement.Blame(name, err)
	})
	slices.SortFunc(p.plan.Flows, func(a, b Flow) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	return err
}
