package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Each of these once loaded, as an open door or as a setting other than the one meant.
func TestWhatYAMLWouldDropIsRefused(t *testing.T) {
	const user = "users:\n- name: a\n  password: x\n"
	expectErrors(t, map[string]string{
		"shards:\n# - redis://a":                   "shards (line 1): it has no value",
		"cluster:":                                 "it has no value",
		"cluster: []":                              "cluster: the list is empty",
		"users:":                                   "it has no value",
		"admin_token: #SECRET":                     "it has no value",
		"tls: {client_ca: null}":                   "it has no value",
		user + "  rules: #SECRET +get":             "users[0].rules (line 4): it has no value",
		user + "  rules: ''":                       "users[0].rules: it is empty",
		user + "  rules: &SECRET +get":             "line 4: YAML drops a first word that starts with ! or &",
		"admin_token: !SECRET":                     "YAML drops a first word",
		"admin_token: ${SECRET}":                   "variables are not expanded",
		"data_dir: ~/data":                         "~ is not expanded",
		"limits: {memory: 512}":                    "limits.memory: 512 bytes is too little",
		"admin_token: \"a\\nb\"":                   "admin_token: it holds a line break",
		"shards: [a=redis://Host, b=redis://host]": "is also at",
	})
	cfg := parse(t, "limits:\ncache:\nadmin_token: &word 'sesame '\nusers: [{name: a, password: *word}, {name: b, password: !!str $x}]")
	expect(t, "secrets", []string{cfg.AdminToken, cfg.Users[0].Password, cfg.Users[1].Password}, []string{"sesame", "sesame ", "$x"})
}

func TestMisplacedSettingsAndSecrets(t *testing.T) {
	expectErrors(t, map[string]string{
		"scheme: jedis":                           "it belongs under placement",
		"password: SECRET":                        "it belongs under shards or users",
		"limits.clients: 5":                       "a dot stands for nesting; write `limits: {clients: ...}`",
		"engine: {a.b: 1}":                        "engine.a.b (line 1): no such setting",
		"port: 6379":                              "did you mean listen?",
		"shards: [{host: a}]":                     "did you mean url?",
		"shards:\n- name: a\n- url: redis://a":    "shards[0].url: it is missing",
		"users: [{name: a, password: my,SECRET}]": "quotes round a value that holds a comma",
		"listen: redis://:SECRET@localhost:6379":  "is not an address",
	})
}

func TestSettingsWithoutEffectAreWarnedOf(t *testing.T) {
	for text, want := range map[string]string{
		"shard_tls: {ca: ca.pem}\nshards: [redis://a]":                                   "shard_tls",
		"shard_tls: {ca: ca.pem}\nshards: [rediss://a]":                                  "",
		"shard_tls: {ca: ca.pem}\ncluster: [rediss://a]":                                 "",
		"shard_tls: {ca: ca.pem}\nshards: ['redis+sentinel://s/main?sentinel_tls=true']": "",
		"engine: {maxmemory: 1gb}\nshards: [redis://a]":                                  "engine",
		"engine: {maxmemory: 1gb}":                                                       "",
		"rate_limits: [{per: ip, rate: 1, prefix: 'a:*'}]":                               "rate_limits[0].prefix",
		"placement: {pins: [{prefix: 'bull:*', shard: embedded-0}]}":                     "placement.pins[0].prefix",
		"cache: [{pattern: 'a*'}]":                                                       "cache[0]",
	} {
		if got, _, _ := strings.Cut(strings.Join(parse(t, text).Warnings, ""), ":"); got != want {
			t.Errorf("%q: the warning is about %q, want %q", text, got, want)
		}
	}
}

func TestVariables(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, variablePrefix) {
			t.Setenv(name, "")
		}
	}
	for name, value := range map[string]string{
		"SHARD": "redis://:SECRET@a", "LISTEN": "[0:0:0:0:0:0:0:1]:1,[::1]:2", "USERS": "[{name: a, password_env: RINGSIDE_PASSWORD}]", "PASSWORD": "x",
		"REQUIRE_SHARDS": "true", "PORT": "tcp://10.0.0.1:6379", "PORT_6379_TCP_ADDR": "10.0.0.1", "CACHE_SERVICE_PORT_REDIS": "6379",
	} {
		t.Setenv(variablePrefix+name, value)
	}
	cfg, err := Load("", nil)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, "listen", cfg.Listen, []string{"[0:0:0:0:0:0:0:1]:1", "[::1]:2"})
	expect(t, "warnings", cfg.Warnings, []string{"RINGSIDE_SHARD: no setting has this variable; did you mean RINGSIDE_SHARDS?"})
}

func TestOnlyFilesThatCanChangeTheOutcomeAreWatched(t *testing.T) {
	dir := t.TempDir()
	present, missing := write(t, filepath.Join(dir, "cert.pem"), "x"), filepath.Join(dir, "key.pem")
	expect(t, "a key that is yet to come", parse(t, "tls: {cert: "+present+", key: "+missing+"}").sources, sources{newSource(missing, nil)})

	var files sources
	if _, err := files.read(os.DevNull); err != nil || len(files) > 0 {
		t.Errorf("a device or pipe, which gives its text once, is watched: %v, %v", files, err)
	}
}
