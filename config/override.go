package config

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

const variablePrefix = "RINGSIDE_"

// flagSettings maps each flag that Load reads to its setting.
var flagSettings = map[string]string{
	"listen": "listen", "admin": "admin", "probes": "probes", "shard": "shards", "cluster": "cluster",
	"workers": "workers", "data-dir": "data_dir", "log-level": "log.level", "log-format": "log.format",
}

// overridable returns, by path, the settings of t that a variable can set. A list or a map is one setting.
func overridable(t reflect.Type) map[string]reflect.StructField {
	found := map[string]reflect.StructField{}
	for name, field := range fields(t) {
		if field.Type.Kind() != reflect.Struct {
			found[name] = field
			continue
		}
		for path, inner := range overridable(field.Type) {
			found[name+"."+path] = inner
		}
	}
	return found
}

func variableOf(path string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(path, ".", "_"))
}

// override sets each setting that has a flag or an environment variable.
func override(layers *viper.Viper, getenv func(string) string, flags *pflag.FlagSet) error {
	settings := overridable(reflect.TypeFor[document]())
	for _, path := range slices.Sorted(maps.Keys(settings)) {
		field := settings[path]
		node, source := flagNode(flags, path)
		if node == nil {
			source = variableOf(path)
			var err error
			if node, err = variableNode(getenv(source), field.Type); err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
		}
		if node != nil {
			value, err := new(converter).convert(node, field.Type, field.Tag, source)
			if err != nil {
				return err
			}
			layers.Set(path, value)
		}
	}
	return nil
}

func listNode(items []string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		node.Content = append(node.Content, scalarNode(item))
	}
	return node
}

func flagNode(flags *pflag.FlagSet, path string) (node *yaml.Node, source string) {
	for name, setting := range flagSettings {
		if setting != path || flags == nil || !flags.Changed(name) {
			continue
		}
		value := flags.Lookup(name).Value
		if list, ok := value.(pflag.SliceValue); ok {
			return listNode(list.GetSlice()), "--" + name
		}
		return scalarNode(value.String()), "--" + name
	}
	return nil, ""
}

var ipv6Address = regexp.MustCompile(`^\[[^\[\] ]+\]:\d`)

// variableNode reads an environment variable. A list or a map is written in
// YAML, and a list of addresses or URLs also with spaces or commas between them.
func variableNode(text string, t reflect.Type) (*yaml.Node, error) {
	trimmed := strings.TrimSpace(text)
	switch {
	case trimmed == "":
		return nil, nil
	case t.Kind() != reflect.Slice && t.Kind() != reflect.Map:
		return scalarNode(text), nil
	case t.Kind() == reflect.Map || strings.ContainsAny(trimmed[:1], "[{-") && !ipv6Address.MatchString(trimmed):
		return parseSettings([]byte(text))
	}
	var items []string
	for word := range strings.FieldsSeq(text) {
		for i, item := range strings.Split(strings.Trim(word, ","), ",") {
			// A Sentinel URL has commas of its own.
			if last := len(items) - 1; i > 0 && strings.Contains(items[last], "+sentinel://") && !strings.Contains(item, "://") && !strings.HasSuffix(item, embeddedURL) {
				items[last] += "," + item
			} else {
				items = append(items, item)
			}
		}
	}
	return listNode(items), nil
}
