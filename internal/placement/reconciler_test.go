package placement

import (
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/config"
)

// reconcilerFixture answers a Reconciler's reads from a table, at once.
type reconcilerFixture struct {
	Reconciler
	stored Readings
	now    time.Time
}

func newReconcilerFixture(stored Readings) *reconcilerFixture {
	f := &reconcilerFixture{stored: stored, now: time.Unix(1, 0)}
	var shards []ShardConfig
	for _, name := range stored.getSortedNames() {
		shards = append(shards, ShardConfig{Name: name, Endpoint: stored[name].Endpoint})
	}
	f.Configure(Mode{Record: true, Guard: true}, shards)
	return f
}

// poll advances the time by one poll, and steps until a job starts or no read is left.
func (f *reconcilerFixture) poll() Job {
	f.now = f.now.Add(PollInterval)
	for {
		actions := f.Step(f.now)
		for _, name := range actions.Reads {
			f.FinishRead(name, f.stored[name], f.now)
		}
		if actions.Job.Kind != NoJob || len(actions.Reads) == 0 {
			return actions.Job
		}
	}
}

func (f *reconcilerFixture) expectFollowing(t *testing.T, expected *Record) {
	t.Helper()
	if stage, record, problem := f.GetStage(); stage != Following || record.stamp != expected.stamp {
		t.Fatalf("the stage is %d, with the problem %v and the record %+v", stage, problem, record)
	}
}

func TestRecordReadBeforeItWasWithdrawnIsNotFollowed(t *testing.T) {
	withdrawn, rival := recordAt(1, Stable), recordAt(1, Stable, elsewhere)
	f := newReconcilerFixture(Readings{"a": {Endpoint: "url"}, "b": {Endpoint: "url"}})
	if job := f.poll(); job.Kind != CreateJob {
		t.Fatalf("got the job %+v", job)
	}
	f.RequestRead("a")
	f.RequestRead("b")
	f.Step(f.now)
	f.FinishRead("a", on("a", withdrawn), f.now)
	f.FinishJob(JobResult{}, f.now, 0)
	f.FinishRead("b", on("b", withdrawn), f.now)
	if actions := f.Step(f.now); f.stage != Discovering || !slices.Equal(actions.Reads, []string{"a", "b"}) {
		t.Fatalf("the stage is %d, and the reads are %v", f.stage, actions.Reads)
	}
	f.FinishRead("a", on("a", rival), f.now)
	f.FinishRead("b", on("b", rival), f.now)
	f.poll()
	f.expectFollowing(t, rival)
}

func TestReadFromBeforeTheSwitchIsNotTakenForABackup(t *testing.T) {
	copying, switched := recordAt(2, Copy), recordAt(6, Switch)
	f := newReconcilerFixture(Readings{"a": on("a", copying), "b": on("b", copying), "c": on("c", copying)})
	f.poll()
	f.RequestRead("a")
	f.RequestRead("b")
	f.Step(f.now)
	f.FinishRead("a", on("a", switched), f.now)
	f.Step(f.now)
	f.FinishRead("b", on("b", copying), f.now)
	if err := errors.Join(f.GetRefusal("b"), f.GetRefusal("c")); err != nil {
		t.Fatal(err)
	}
	f.stored["a"] = on("a", switched)
	f.poll()
	if _, isAdoptable := errors.AsType[AdoptableError](f.GetRefusal("b")); !isAdoptable {
		t.Errorf("a later read of the same record gives %v", f.GetRefusal("b"))
	}
}

func TestWrongURLsOfShardsToBeAddedDoNotChangeTheDeployment(t *testing.T) {
	own, foreign := recordAt(1, Stable), recordAt(1, Stable, elsewhere)
	missing := Reading{Endpoint: "url"}
	f := newReconcilerFixture(Readings{"a": on("a", own), "b": on("b", own), "c": missing, "d": missing, "e": missing})
	f.poll()
	for _, name := range []string{"c", "d", "e"} {
		f.stored[name] = on(name, foreign)
	}
	f.poll()
	f.poll()
	f.expectFollowing(t, own)
}

func TestURLThatAnotherProxyHasReplacedIsNotRegisteredAgain(t *testing.T) {
	first := recordAt(1, Stable)
	replaced := recordAt(2, Stable, func(r *Record) { r.Identities["b"] = Identity{"other", []string{"other"}, 2} })
	f := newReconcilerFixture(Readings{"a": on("a", first), "b": on("b", first)})
	f.poll()
	onB := on("b", replaced)
	onB.Server = "own"
	f.stored = Readings{"a": on("a", replaced), "b": onB}
	if job := f.poll(); job.Kind != NoJob {
		t.Errorf("the proxy whose URL was replaced starts the job %d", job.Kind)
	}
	if job := newReconcilerFixture(f.stored).poll(); job.Kind != RegisterJob {
		t.Errorf("a new proxy starts the job %d", job.Kind)
	}
}

func TestRecordLostEverywhereIsWrittenAgainOnlyFromRecentMemory(t *testing.T) {
	record := recordAt(1, Stable)
	for age, expected := range map[time.Duration]JobKind{0: RecreateJob, maxRecreationAge: CreateJob} {
		f := newReconcilerFixture(Readings{"a": on("a", record), "b": on("b", record)})
		f.poll()
		f.stored = Readings{"a": {Endpoint: "url"}, "b": {Endpoint: "url"}}
		f.now = f.now.Add(age)
		job := f.poll()
		if job.Kind == NoJob {
			job = f.poll()
		}
		if job.Kind != expected {
			t.Errorf("after %s: got the job %d, expected %d", age, job.Kind, expected)
		}
	}
}

func TestIdentitiesKeepTheirStoredForm(t *testing.T) {
	// The digests are the start of the SHA-256 of "redis://host:6379/2" and of "run/2".
	endpoint, _ := config.ParseEndpoint("rediss://user:password@HOST/2")
	identity := newIdentity(Reading{Endpoint: digestEndpoint(endpoint), Server: digestServer("run", endpoint)}, 7)
	if expected := "7 9222e90f 9486aa4a"; identity.encode() != expected {
		t.Errorf("got %q, expected %q", identity.encode(), expected)
	}
	record := recordAt(9, Hold, func(r *Record) { r.Identities["c"] = identity })
	parsed, _, err := ParseRecord(record.Encode("a"))
	if err != nil || !reflect.DeepEqual(parsed.Identities, record.Identities) {
		t.Errorf("read back as %+v, %v", parsed, err)
	}
}
