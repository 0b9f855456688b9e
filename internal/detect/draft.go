package detect

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/draft"
	"github.com/ringside-proxy/ringside/ring"
)

const (
	unsharded      = "If they were never sharded, start with that shard alone, and add the others with `ringside reshard`."
	otherDatabases = "Only the first database that has keys was read; to read another, put it in each URL"
)

func (r Result) describe(fit Fit) string {
	return fmt.Sprintf("%s: %d of %d", fit.Spec, r.Sampled-fit.Misplaced, r.Sampled)
}

func (r Result) list(fits []Fit) string {
	const most = 6
	var text strings.Builder
	for _, fit := range fits[:min(len(fits), most)] {
		text.WriteString("\n  " + r.describe(fit))
	}
	if len(fits) > most {
		fmt.Fprintf(&text, "\n  and %d more", len(fits)-most)
	}
	return text.String()
}

// Draft returns the config of the one placement that fits, with the evidence as
// its comments, or an error that says why there is none.
func (r Result) Draft(cfg *config.Config, tagsSearched bool) (*draft.Draft, error) {
	if err := r.validateShardList(); err != nil {
		return nil, err
	}
	switch {
	case r.Sampled == 0:
		return nil, errors.New("the shards hold no keys, so any placement will do; the default, murmur3, needs no settings")
	case len(r.Fits) != 1 && r.Occupied == 1 && r.Conclusive():
		return nil, errors.New("one shard has all the keys. " + unsharded + "\n" + otherDatabases)
	case len(r.Fits) == 0:
		return nil, fmt.Errorf("no placement fits the stored keys. The closest, with the sampled keys that each explains:%s\n"+
			"List every shard. Most schemes hash a name, or the host:port as the old client spelt it, which --shard NAME=URL supplies; give weights with --weight.\n%s", r.list(r.Others), otherDatabases)
	case len(r.Fits) > 1:
		return nil, fmt.Errorf("%d placements fit the stored keys, and would place others differently:%s\n"+
			"Let the old client write more keys and try again, or set the scheme from its settings", len(r.Fits), r.list(r.Fits))
	case !r.Conclusive() && len(cfg.Shards) > 1:
		return nil, fmt.Errorf("this placement fits, but with fewer than %d keys that could be luck:%s\n"+
			"Let the old client write more keys and try again, or set the scheme from its settings.\n%s", r.keysNeeded(), r.list(r.Fits), otherDatabases)
	}
	fit := r.Fits[0]
	spec := fit.Spec
	return &draft.Draft{
		Comments:  r.evidence(fit, tagsSearched),
		Placement: draft.Placement{Scheme: spec.Scheme, Hash: spec.Hash, Tags: spec.Tags, UnsignedChar: spec.UnsignedChar},
		Shards:    fit.shards(cfg),
	}, nil
}

func (f Fit) shards(cfg *config.Config) (shards []draft.Shard) {
	scheme, _ := ring.LookupScheme(f.Spec.Scheme)
	for position, placed := range f.Spec.Shards {
		given := cfg.Shards[f.Order[position]]
		shard := draft.Shard{URL: draft.URL(given.Endpoint), Slots: placed.Slots}
		if given.Named {
			shard.Name, shard.Positional = given.Name, placed.Positional
		}
		if placed.Gap > 0 {
			shard.Position = f.Spec.GetHashedPosition(position)
		}
		if placed.Weight != scheme.DefaultWeight {
			shard.Weight = &placed.Weight
		}
		if !placed.Positional {
			shard.HashAs = given.HashAs
		}
		shards = append(shards, shard)
	}
	return shards
}

func (r Result) evidence(fit Fit, tagsSearched bool) []string {
	lines := []string{"Sampled keys that are where each placement puts them:", "  " + r.describe(fit)}
	for _, other := range r.Others {
		lines = append(lines, "  "+r.describe(other))
	}
	if fit.Misplaced > 0 {
		lines = append(lines, fmt.Sprintf("%d sampled keys are on another shard; `ringside check --full` lists such strays.", fit.Misplaced))
	}
	if r.Occupied == 1 && len(fit.Spec.Shards) > 1 {
		lines = append(lines, "One shard has all the keys, and this placement would keep it so.", unsharded)
	}
	if !slices.IsSorted(fit.Order) {
		lines = append(lines, "The shards are listed in the order that the keys show, not the one given. Keep it.")
	}
	if fit.WeightsGuessed {
		lines = append(lines, "The weights were inferred from the shards' sizes, and the keys bear them out.")
	}
	if !fit.TagsProven && len(fit.Spec.Shards) > 1 {
		lines = append(lines, "No key that was seen shows whether tags are on, so `tags` is a guess: compare it with the old client's settings.")
		if !tagsSearched {
			lines = append(lines, "The search for such keys was cut short; `ringside check --full` reads them all.")
		}
	}
	return lines
}
