package config

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

func (d *document) warn(format string, args ...any) {
	d.Warnings = append(d.Warnings, fmt.Sprintf(format, args...))
}

// warnOfIdleSettings does not refuse them, since each is a fair step on the way to another config.
func (d *document) warnOfIdleSettings() {
	secure := func(e Endpoint) bool { return e.TLS || e.SentinelTLS }
	if d.ShardTLS != (ShardTLS{}) && !slices.ContainsFunc(d.Cluster, secure) && !slices.ContainsFunc(d.Shards, func(s Shard) bool { return secure(s.Endpoint) }) {
		d.warn("shard_tls: no shard uses TLS; write their URLs with rediss://")
	}
	if len(d.Engine) > 0 && !d.HasEmbedded() {
		d.warn("engine: no shard is embedded; set these on the servers themselves")
	}
	const starred = "%s[%d].prefix: a prefix is plain text, so this one needs a * in the key; remove the *"
	for i, limit := range d.RateLimits {
		if strings.HasSuffix(limit.Prefix, "*") {
			d.warn(starred, "rate_limits", i)
		}
	}
	for i, pin := range d.Placement.Pins {
		if strings.HasSuffix(pin.Prefix, "*") {
			d.warn(starred, "placement.pins", i)
		}
	}
	for i, rule := range d.Cache {
		if rule == (CacheRule{Pattern: rule.Pattern}) {
			d.warn("cache[%d]: the rule does nothing; set ttl_jitter, local, stampede_wait or unlink", i)
		}
	}
}

// serviceVariable matches those that Kubernetes makes from the name of a Service.
var serviceVariable = regexp.MustCompile(`^\w*(_SERVICE_(HOST|PORT)|_PORT_\d+_|_PORT=\w+://)`)

// warnOfVariables names the RINGSIDE_* variables that nothing reads. They may be a deployment's own, so they are no error.
func (d *document) warnOfVariables(environment []string) {
	known := append([]string{"RINGSIDE_CONFIG", "RINGSIDE_REQUIRE_SHARDS", "RINGSIDE_ENGINE_PASSWORD"}, d.secretVariables...)
	for path := range overridable(reflect.TypeFor[document]()) {
		known = append(known, variableOf(path))
	}
	slices.Sort(known)
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if !strings.HasPrefix(name, variablePrefix) || value == "" || slices.Contains(known, name) || serviceVariable.MatchString(variable) {
			continue
		}
		if meant := Closest(name, known); meant != "" {
			d.warn("%s: no setting has this variable; did you mean %s?", name, meant)
		} else {
			d.warn("%s: no setting has this variable, so it is ignored; docs/configuration.md has their names", name)
		}
	}
}
