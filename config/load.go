package config

import (
	"fmt"
	"io"
	"os"
	"reflect"

	"github.com/go-viper/mapstructure/v2"
	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// MaxFileSize bounds a config file and each file that it names a secret in.
const MaxFileSize = 16 << 20

// document is a Config as it is written.
type document struct {
	Config         `setting:",squash"`
	AdminTokenFile string          `setting:"admin_token_file"`
	ShardList      []shardSettings `setting:"shards" blank:"refused"`
	ClusterURLs    []string        `setting:"cluster" blank:"refused"`
	UserList       []userSettings  `setting:"users" blank:"refused"`

	secretVariables []string // that password_env settings name
}

type shardSettings struct {
	Name       *string         `setting:"name"`
	URL        string          `setting:"url"`
	Weight     *int            `setting:"weight"`
	Slots      *[]string       `setting:"slots"`
	HashAs     *string         `setting:"hash_as"`
	Positional bool            `setting:"positional"`
	Position   *int            `setting:"position"`
	Secret     passwordSources `setting:",squash"`
}

type userSettings struct {
	Name           string          `setting:"name"`
	Secret         passwordSources `setting:",squash"`
	PasswordSHA256 string          `setting:"password_sha256"`
	Rules          *string         `setting:"rules"`
}

type passwordSources struct {
	Inline string `setting:"password"`
	File   string `setting:"password_file"`
	Env    string `setting:"password_env"`
}

// Load reads the file at path, unless that is empty, then the environment, then
// those of these flags that exist and were given: listen, admin, probes, shard,
// cluster, workers, data-dir, log-level and log-format. Flags may be nil.
func Load(path string, flags *pflag.FlagSet) (*Config, error) {
	cfg, _, err := load(path, flags)
	return cfg, err
}

// load also returns the files that it tried to read, even if it fails.
func load(path string, flags *pflag.FlagSet) (*Config, sources, error) {
	doc := newDocument()
	var text []byte
	var err error
	if path != "" {
		if text, err = doc.sources.read(path); err != nil {
			return nil, doc.sources, fmt.Errorf("cannot read the config: %w", err)
		} else if len(text) == 0 {
			// A failed `render > ringside.yaml` must not mean "no users, no shards".
			return nil, doc.sources, fmt.Errorf("%s: the file is empty; write settings in it, or leave out -c to get the defaults", path)
		}
	}
	cfg, err := doc.build(text, os.Getenv, flags)
	if err == nil {
		doc.warnOfVariables(os.Environ())
	} else if path != "" {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return cfg, doc.sources, err
}

// Parse reads the text of a config file. No RINGSIDE_* variable overrides it.
func Parse(text []byte) (*Config, error) {
	return newDocument().build(text, func(string) string { return "" }, nil)
}

func newDocument() *document { return &document{Config: defaults()} }

// ReadFile reads a file of at most MaxFileSize bytes.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if len(text) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MB; is it the right file?", path, MaxFileSize>>20)
	}
	return text, err
}

func (d *document) build(text []byte, getenv func(string) string, flags *pflag.FlagSet) (*Config, error) {
	layers := viper.New()
	if err := mergeFile(layers, text); err != nil {
		return nil, err
	}
	if err := override(layers, getenv, flags); err != nil {
		return nil, err
	}
	if err := layers.UnmarshalExact(d, func(c *mapstructure.DecoderConfig) {
		c.TagName, c.WeaklyTypedInput, c.DecodeHook = "setting", false, nil
	}); err != nil {
		return nil, err
	}
	if err := d.finish(); err != nil {
		return nil, err
	}
	return &d.Config, nil
}

func mergeFile(layers *viper.Viper, text []byte) error {
	root, err := parseSettings(text)
	if root == nil {
		return err
	}
	values, err := new(converter).section(root, reflect.TypeFor[document](), "", 0)
	if err != nil {
		return err
	}
	return layers.MergeConfigMap(values)
}
