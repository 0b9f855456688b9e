package protocol

import (
	"errors"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/placement"
)

// written lists the records that steps write, and where each goes first.
func written(steps []Step) string {
	var phases []string
	for _, step := range steps {
		if step.Action == Write && len(step.Shards) > 0 {
			phases = append(phases, string(step.Record.Phase)+"@"+step.Shards[0])
		}
	}
	return strings.Join(phases, " ")
}

func TestRescueWithShardsMissing(t *testing.T) {
	stable := placement.Record{Deployment: "0123456789abcdef", Epoch: 1, Phase: placement.Stable, Current: layouts()[0].spec}.Stamped()
	readings := placement.Readings{"d": {Endpoint: "d", Server: "first"}}
	for _, name := range stable.Members() {
		readings[name] = placement.Reading{Header: stable.Header(name), Record: stable, Endpoint: name, Server: "first"}
	}
	steps, err := Begin(stable, readings, layouts()[1].spec, nil, "mover")
	if got := written(steps); err != nil || got != "copy@a hold@a hold@a sealed@a switch@a stable@a" {
		t.Fatalf("got %q, %v", got, err)
	}
	records := map[string]*placement.Record{}
	for _, step := range steps {
		if step.Record.Copied {
			records["copied"] = step.Record
		} else {
			records[string(step.Record.Phase)] = step.Record
		}
	}
	for _, c := range []struct{ shards, giveUp, want string }{
		{"hold hold hold hold", "", "hold@a rollback@a stable@a stable@d"},
		{"sealed sealed hold sealed", "", "hold@c rollback@c stable@a stable@d"},
		{"sealed lost sealed sealed", "", "sealed@a switch@a stable@a"},
		{"sealed sealed copied sealed", "", "hold@c rollback@c stable@a stable@d"},
		{"dead sealed copied sealed", "", ""},
		{"dead copied hold hold", "", "hold@c rollback@c"},
		{"sealed sealed sealed restarted", "", "hold@d rollback@d stable@a stable@d"},
		{"sealed sealed sealed wrongURL", "", ""},
		{"sealed copy sealed sealed", "", "hold@b rollback@b stable@a stable@d"},
		{"dead copy sealed sealed", "", ""},
		{"switch copy sealed sealed", "", ""},
		{"dead hold hold hold", "", "hold@b rollback@b"},
		{"dead sealed sealed sealed", "", ""},
		{"sealed sealed sealed dead", "d", "hold@a rollback@a stable@a"},
		{"switch sealed sealed dead", "", ""},
		{"switch sealed sealed dead", "d", "switch@a stable@a"},
	} {
		for i, state := range strings.Fields(c.shards) {
			reading := placement.Reading{Endpoint: shardNames[i], Server: "first"}
			switch record := records[state]; {
			case record != nil:
				reading.Header = record.Header(shardNames[i])
				reading.Record = record
			case state == "dead":
				reading.Err = errors.New("refused")
			case state == "restarted":
				reading.Server = "second"
			case state == "wrongURL":
				reading = placement.Reading{Endpoint: "other", Server: "other"}
			}
			readings[shardNames[i]] = reading
		}
		newest, _ := readings.Newest()
		if steps, err := Rescue(newest, readings, strings.Fields(c.giveUp), "rescuer"); written(steps) != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s, giving up %q: got %q, %v; want %q", c.shards, c.giveUp, written(steps), err, c.want)
		}
	}
}
