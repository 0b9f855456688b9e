package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"

	"github.com/ringside-proxy/ringside/config"
)

// confine tells browsers to load nothing from elsewhere, and to let no other page frame or embed a response.
func confine(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy",
			"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}

// checkHost stops DNS rebinding, in which a foreign page has its own name resolve to 127.0.0.1.
// With a token any name will do, since that page does not have it.
func (s *Server) checkHost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		switch {
		case s.proxy.Config().AdminToken != "":
			next.ServeHTTP(w, r)
		case !s.local: // a reload has taken the token away, but cannot move the listener
			refuse(w, http.StatusForbidden, "other machines can reach this address and admin_token is no longer set; set it, or restart the proxy")
		case s.admin.Addr().Network() == "unix" || config.IsLocal(net.JoinHostPort(host, "0")):
			next.ServeHTTP(w, r)
		default:
			refuse(w, http.StatusForbidden, "without admin_token only the names localhost, 127.0.0.1 and [::1] are served; use one, or set a token")
		}
	})
}

// authorize admits the holder of the token, if there is one, and no request that another site's page has made.
func (s *Server) authorize(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := s.proxy.Config().AdminToken
		given, wanted := sha256.Sum256([]byte(r.Header.Get("Authorization"))), sha256.Sum256([]byte("Bearer "+token))
		switch {
		case foreign(r):
			refuse(w, http.StatusForbidden, "another site's page cannot use this API; open the dashboard itself")
		case token != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) != 1:
			w.Header().Set("WWW-Authenticate", "Bearer")
			refuse(w, http.StatusUnauthorized, "the admin token is missing or wrong; set admin_token as the proxy has it")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

var crossOrigin = http.NewCrossOriginProtection()

// foreign judges a read as strictly as a write: reads show key names, and make the proxy ask its shards.
func foreign(r *http.Request) bool {
	write := *r
	write.Method = http.MethodPost
	return crossOrigin.Check(&write) != nil
}
