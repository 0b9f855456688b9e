package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func readPage(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../docs/" + name + ".md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEverySettingIsDocumented(t *testing.T) {
	page := readPage(t, "configuration")
	var check func(reflect.Type)
	check = func(section reflect.Type) {
		for name, field := range fields(section) {
			if !strings.Contains(page, "`"+name+"`") && !strings.Contains(page, "."+name+"`") && !strings.Contains(page, "`"+name+".") {
				t.Errorf("the page lacks %s", name)
			}
			if field.Type.Kind() == reflect.Slice {
				field.Type = field.Type.Elem()
			}
			if field.Type.Kind() == reflect.Struct {
				check(field.Type)
			}
		}
	}
	check(reflect.TypeFor[document]())
}

func TestDocumentedConfigsLoad(t *testing.T) {
	t.Setenv("APP_PASSWORD", "any")
	t.Setenv("ADMIN_PASSWORD", "any")
	secret := write(t, filepath.Join(t.TempDir(), "secret"), "any")
	for _, name := range []string{"configuration", "placement", "resharding", "migrate-shardedjedis", "migrate-twemproxy", "security", "frameworks", "caching", "operations"} {
		examples := regexp.MustCompile("(?s)```yaml\r?\n(.*?)```").FindAllStringSubmatch(readPage(t, name), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", name)
		}
		for _, example := range examples {
			if _, err := Parse([]byte(strings.ReplaceAll(example[1], "/run/secrets/app", secret))); err != nil {
				t.Errorf("%s: %v in\n%s", name, err, example[1])
			}
		}
	}
}
