package hash

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestAgainstModel(t *testing.T) {
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.SampledFrom([]string{"a", "b"}).Draw(t, "letter"), rapid.SampledFrom([]int{0, 1, 2, 127, 128, 200}).Draw(t, "length"))
	})
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{Entries: rapid.IntRange(0, 12).Draw(t, "entries"), Value: rapid.SampledFrom([]int{128, 200}).Draw(t, "value")}
		h, model, compact := new(Hash), map[string]string{}, true
		var order []string
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				field, value := text.Draw(t, "field"), text.Draw(t, "value")
				_, present := model[field]
				if h.Set([]byte(field), []byte(value), limits) == present {
					t.Fatal("Set misreported")
				}
				if model[field] = value; !present {
					order = append(order, field)
				}
				compact = compact && len(model) <= limits.Entries && max(len(field), len(value)) <= limits.Value
			},
			"delete": func(t *rapid.T) {
				field := text.Draw(t, "field")
				if _, present := model[field]; h.Delete([]byte(field)) != present {
					t.Fatal("Delete misreported")
				}
				delete(model, field)
				order = slices.DeleteFunc(order, func(other string) bool { return other == field })
			},
			"clone": func(*rapid.T) {
				old := h
				h = h.Clone()
				for old.Len() > 0 {
					old.DeleteAt(0)
				}
			},
			"": func(t *rapid.T) {
				scanned := map[string]string{}
				h.Scan(0, 100, func(field, value []byte) { scanned[string(field)] = string(value) })
				if h.Len() != len(model) || h.Compact() != compact || !maps.Equal(scanned, model) {
					t.Fatalf("%s holds %v, want %v", h.Encoding(), scanned, model)
				}
				for position, field := range order {
					value, found := h.Get([]byte(field))
					if at, _ := h.At(position); !found || string(value) != model[field] || compact && string(at) != field {
						t.Fatalf("field %q has value %q; its position holds %q", field, value, at)
					}
				}
			},
		})
	})
}
