package set

import (
	"maps"
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestAgainstModel(t *testing.T) {
	members := rapid.SampledFrom([]string{
		"0", "1", "-1", "7", "32767", "32768", "-32768", "-32769", "2147483647", "2147483648", "-2147483649",
		"9223372036854775807", "-9223372036854775808", "9223372036854775808", "01", "-0", "", "a",
	})
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{rapid.IntRange(0, 16).Draw(t, "integers"), rapid.IntRange(0, 16).Draw(t, "entries"), 20}
		s, model := new(Set), map[string]bool{}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				member := members.Draw(t, "member")
				if s.Contains([]byte(member)) != model[member] || s.Add([]byte(member), limits) == model[member] {
					t.Fatal("Contains or Add misreported")
				}
				model[member] = true
			},
			"remove": func(t *rapid.T) {
				member := members.Draw(t, "member")
				if s.Remove([]byte(member)) != model[member] {
					t.Fatal("Remove misreported")
				}
				delete(model, member)
			},
			"pop from a clone": func(t *rapid.T) {
				if s.Len() == 0 {
					t.Skip()
				}
				position := rapid.IntRange(0, s.Len()-1).Draw(t, "position")
				delete(model, string(s.AppendAt(nil, position)))
				clone := s.Clone()
				s.RemoveAt(position)
				clone.RemoveAt(position)
			},
			"": func(t *rapid.T) {
				listed, previous := map[string]bool{}, int64(math.MinInt64)
				s.Scan(0, 100, func(member []byte) {
					listed[string(member)] = true
					if s.Encoding() == "intset" {
						number, err := strconv.ParseInt(string(member), 10, 64)
						if err != nil || number < previous {
							t.Fatalf("%s follows %d", member, previous)
						}
						previous = number
					}
				})
				if s.Len() != len(model) || !maps.Equal(listed, model) {
					t.Fatalf("holds %v, want %v", listed, model)
				}
			},
		})
	})
}

func TestEncodings(t *testing.T) {
	for _, test := range []struct {
		members []string
		want    string
	}{
		{[]string{"1", "2", "3", "4", "4"}, "intset"},
		{[]string{"1", "2", "3", "4", "5"}, "hashtable"},
		{[]string{"1", "2", "a"}, "listpack"},
		{[]string{"1", "2", "3", "a"}, "hashtable"},
		{[]string{"123456", "a"}, "hashtable"},
		{[]string{"a", "abcdef"}, "hashtable"},
	} {
		s := new(Set)
		for _, member := range test.members {
			s.Add([]byte(member), Limits{Integers: 4, Entries: 3, Value: 5})
		}
		if s.Encoding() != test.want {
			t.Errorf("%v is a %s, want %s", test.members, s.Encoding(), test.want)
		}
	}
}
