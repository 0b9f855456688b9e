package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// habits maps the names that Redis and other proxies use to the settings that may be meant.
var habits = map[string][]string{
	"host": {"listen", "url"}, "port": {"listen", "url"}, "address": {"listen", "url"}, "bind": {"listen"},
	"servers": {"shards"}, "backends": {"shards"}, "requirepass": {"users"}, "dir": {"data_dir"}, "username": {"name"},
}

// suggest says what to write in place of a name that is no setting of section.
func suggest(name string, section reflect.Type) string {
	settings := fields(section)
	known := slices.Sorted(maps.Keys(settings))
	if outer, inner, dotted := strings.Cut(name, "."); dotted && slices.Contains(known, outer) {
		return fmt.Sprintf("a dot stands for nesting; write `%s: {%s: ...}`", outer, printable(inner))
	}
	homes := slices.DeleteFunc(slices.Clone(known), func(setting string) bool { return !holds(settings[setting].Type, name) })
	if len(homes) > 0 {
		return "it belongs under " + strings.Join(homes, " or ")
	}
	for _, meant := range append(habits[name], Closest(name, known)) {
		if slices.Contains(known, meant) {
			return "did you mean " + meant + "?"
		}
	}
	return "use one of " + strings.Join(known, ", ")
}

// holds reports whether t is a section, or a list of sections, with a setting of this name.
func holds(t reflect.Type, name string) bool {
	if t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t.Kind() == reflect.Struct && fields(t)[name].Type != nil
}

// Closest returns the known name that name is a slip for, or "".
func Closest(name string, known []string) (best string) {
	fewest := 3
	for _, candidate := range known {
		if edits := editDistance(name, candidate); edits < fewest {
			best, fewest = candidate, edits
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
