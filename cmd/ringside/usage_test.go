package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestMistakesOnTheCommandLineNameTheFixAndNoPassword(t *testing.T) {
	for line, want := range map[string]string{
		"--version":         thisBuild().String(),
		"stats":             "did you mean status?",
		"frobnicate":        `unknown command "frobnicate"`,
		"ringside.yaml":     "such as -c FILE",
		"redis://:SECRET@a": "takes only flags",
		"check --shards x":  "did you mean --shard?",
		"status -aSECRET":   "unknown flag: -a ",
		"check --config=":   "the file's name is empty",
		"import":            "accepts 1 arg",
		"check --config-only --shard redis://a redis://:SECRET@b": "`ringside check` takes only flags",
	} {
		var out strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields(line))
		root.SetOut(&out)
		err := root.Execute()
		if got := fmt.Sprint(out.String(), err); !strings.Contains(got, want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}
