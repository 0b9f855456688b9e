package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	maxWorkers = 1024
	// leastMemory catches a limits.memory whose unit was forgotten.
	leastMemory = 1 << 20
)

// placeholder is a variable that a shell or a template was expected to expand.
var placeholder = regexp.MustCompile(`^\$(\{\w+(:?-.*)?\}|\(\w+\))$`)

// finish checks what one value alone cannot show, and fills in the Config.
func (d *document) finish() error {
	for _, step := range []func() error{
		d.finishShards, d.finishPlacement, d.finishUsers, d.finishListeners, d.finishAdmin,
		d.checkTLS, d.checkNumbers, d.finishRateLimits, d.checkCache,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	d.warnOfIdleSettings()
	return nil
}

// secret returns the password from whichever source is set, or "".
func (d *document) secret(sources passwordSources, setting string) (string, error) {
	given := slices.DeleteFunc([]string{sources.Inline, sources.File, sources.Env}, func(s string) bool { return s == "" })
	switch {
	case len(given) > 1:
		return "", fmt.Errorf("%s: it is given in more than one way; keep one", setting)
	case placeholder.MatchString(sources.Inline):
		return "", fmt.Errorf("%s: variables are not expanded here; use password_env, password_file or a RINGSIDE_* variable", setting)
	case sources.Env != "":
		d.secretVariables = append(d.secretVariables, sources.Env)
		if secret := os.Getenv(sources.Env); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("%s_env: the variable %q is empty or not set; set it", setting, sources.Env)
	case sources.File != "":
		text, err := d.sources.read(sources.File)
		if err != nil {
			return "", fmt.Errorf("%s_file: %w", setting, err)
		}
		if secret := strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"); secret != "" {
			return secret, nil
		}
		return "", fmt.Errorf("%s_file: %s is empty; put the secret in it", setting, sources.File)
	}
	return sources.Inline, nil
}

func hasRule(rules string, matches func(rule string) bool) bool {
	return slices.ContainsFunc(strings.Fields(strings.ToLower(rules)), matches)
}

func isNoPass(rule string) bool { return rule == "nopass" }

func (d *document) finishUsers() error {
	for i, settings := range d.UserList {
		setting := fmt.Sprintf("users[%d]", i)
		password, err := d.secret(settings.Secret, setting+".password")
		if err != nil {
			return err
		}
		user := User{Name: settings.Name, Password: password, PasswordSHA256: strings.ToLower(settings.PasswordSHA256)}
		if settings.Rules != nil {
			user.Rules = strings.TrimSpace(*settings.Rules)
		}
		digest, err := hex.DecodeString(user.PasswordSHA256)
		inRules := hasRule(user.Rules, func(rule string) bool { return isNoPass(rule) || rule[0] == '>' || rule[0] == '#' })
		switch {
		case user.Name == "" || strings.ContainsFunc(user.Name, func(r rune) bool { return r <= ' ' }):
			return fmt.Errorf("%s.name: a user needs a name without spaces; clients that send only a password are the user `default`", setting)
		case slices.ContainsFunc(d.Users, func(other User) bool { return other.Name == user.Name }):
			return fmt.Errorf("%s.name: %q is listed twice; remove one", setting, user.Name)
		case settings.Rules != nil && user.Rules == "":
			return fmt.Errorf("%s.rules: it is empty; write what the user may do, or remove the setting to allow everything", setting)
		case user.PasswordSHA256 != "" && (err != nil || len(digest) != sha256.Size):
			return fmt.Errorf("%s.password_sha256: it must be 64 hex digits; make it with `printf %%s PASSWORD | sha256sum`", setting)
		case password == "" && user.PasswordSHA256 == "" && !inRules:
			return fmt.Errorf("%s: the user has no password; set password, password_file, password_env or password_sha256, or rules such as \"nopass ~* &* +@all\"", setting)
		}
		d.Users = append(d.Users, user)
	}
	return nil
}

func (d *document) finishListeners() error {
	if len(d.Listen) == 0 {
		d.Listen = []string{"127.0.0.1:6379"}
	}
	open := len(d.Users) == 0 || slices.ContainsFunc(d.Users, func(user User) bool { return hasRule(user.Rules, isNoPass) })
	for i, address := range d.Listen {
		if err := checkAddress("listen", address); err != nil {
			return err
		}
		if slices.Contains(d.Listen[:i], address) {
			return fmt.Errorf("listen: %s is listed twice; remove one", address)
		}
		if open && !IsLocal(address) && !d.AllowUnauthenticated && d.TLS.ClientCA == "" {
			return fmt.Errorf("listen: other machines can reach %s, and no password is required; add users with passwords, listen on 127.0.0.1, or set `allow_unauthenticated: true`", address)
		}
	}
	return nil
}

func (d *document) finishAdmin() (err error) {
	if d.AdminToken, err = d.secret(passwordSources{Inline: d.AdminToken, File: d.AdminTokenFile}, "admin_token"); err != nil {
		return err
	}
	// HTTP drops the spaces round a header, and cannot carry a control character.
	if d.AdminToken = strings.TrimSpace(d.AdminToken); strings.ContainsFunc(d.AdminToken, unicode.IsControl) {
		return errors.New("admin_token: it holds a line break or another control character; keep it to one line")
	}
	if err := cmp.Or(optionalAddress("admin", &d.Admin), optionalAddress("probes", &d.Probes)); err != nil {
		return err
	}
	if d.Admin != "" && !IsLocal(d.Admin) && d.AdminToken == "" {
		return fmt.Errorf("admin: other machines can reach %s; set admin_token or admin_token_file, or keep admin on 127.0.0.1 and open `probes` for health checks and metrics", d.Admin)
	}
	return nil
}

func optionalAddress(setting string, address *string) error {
	if *address == "" || strings.EqualFold(*address, "off") || strings.EqualFold(*address, "false") {
		*address = ""
		return nil
	}
	return checkAddress(setting, *address)
}

func (d *document) checkTLS() error {
	for _, path := range []string{d.TLS.Cert, d.TLS.Key, d.TLS.ClientCA, d.ShardTLS.CA, d.ShardTLS.Cert, d.ShardTLS.Key} {
		d.sources.await(path)
	}
	switch {
	case (d.TLS.Cert == "") != (d.TLS.Key == ""):
		return errors.New("tls: cert and key go together; set both")
	case d.TLS.ClientCA != "" && d.TLS.Cert == "":
		return errors.New("tls.client_ca: checking clients needs a certificate of our own; set tls.cert and tls.key")
	case (d.ShardTLS.Cert == "") != (d.ShardTLS.Key == ""):
		return errors.New("shard_tls: cert and key go together; set both")
	}
	return nil
}

func (d *document) checkNumbers() error {
	if d.Workers > maxWorkers {
		return fmt.Errorf("workers: %d is too many; use at most %d, or 0 to follow the CPU quota", d.Workers, maxWorkers)
	}
	if d.DataDir == "" {
		return errors.New("data_dir: it is empty; name a directory")
	} else if d.DataDir == "~" || strings.HasPrefix(d.DataDir, "~/") {
		return errors.New("data_dir: ~ is not expanded; write the whole path")
	}
	if d.Limits.Memory > 0 && d.Limits.Memory < leastMemory {
		return fmt.Errorf("limits.memory: %d bytes is too little; give a unit, as in 512MB", d.Limits.Memory)
	}
	for _, number := range []struct {
		setting string
		zero    bool
	}{
		{"timeout", d.Timeout == 0},
		{"miss_rate", d.MissRate == 0},
		{"breaker.failures", d.Breaker.Failures == 0},
		{"breaker.probe_interval", d.Breaker.ProbeInterval == 0},
		{"limits.clients", d.Limits.Clients == 0},
		{"limits.client_buffer", d.Limits.ClientBuffer == 0},
		{"limits.request_size", d.Limits.RequestSize == 0},
		{"limits.private_connections", d.Limits.PrivateConnections == 0},
		{"limits.cross_shard_bytes", d.Limits.CrossShardBytes == 0},
		{"limits.local_cache", d.Limits.LocalCache == 0},
		{"limits.auth_timeout", d.Limits.AuthTimeout == 0},
	} {
		if number.zero {
			return fmt.Errorf("%s: it must be more than 0; raise it, or remove it to get the default", number.setting)
		}
	}
	return nil
}

func (d *document) finishRateLimits() error {
	for i := range d.RateLimits {
		limit := &d.RateLimits[i]
		switch {
		case limit.Per == "":
			return fmt.Errorf("rate_limits[%d].per: it is missing; write one of proxy, user, ip, client", i)
		case limit.Rate == 0:
			return fmt.Errorf("rate_limits[%d].rate: it must be more than 0; write the commands allowed per second", i)
		}
		limit.Burst = cmp.Or(limit.Burst, int(min(math.Ceil(limit.Rate), math.MaxInt32)))
		limit.Action = cmp.Or(limit.Action, Reject)
		limit.Class = strings.ToLower(strings.TrimPrefix(limit.Class, "@"))
	}
	return nil
}

func (d *document) checkCache() error {
	for i, rule := range d.Cache {
		switch {
		case rule.Pattern == "":
			return fmt.Errorf(`cache[%d].pattern: it is missing; write a pattern such as "product:*"`, i)
		case rule.TTLJitter >= 1:
			return fmt.Errorf("cache[%d].ttl_jitter: it is a fraction below 1; write 0.1 for 10%%", i)
		}
	}
	return nil
}
