package admin

import (
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/adminclient"
	"github.com/ringside-proxy/ringside/internal/testserver"
	"github.com/ringside-proxy/ringside/proxy"
)

// start serves embedded shards, with the settings given.
func start(t *testing.T, settings string) *Server {
	t.Helper()
	cfg, err := config.Parse(fmt.Appendf(nil, "listen: %s\ndata_dir: %q\nworkers: 1\n%s", testserver.FreeAddr(t), t.TempDir(), settings))
	if err != nil {
		t.Fatal(err)
	}
	logger := slog.New(slog.DiscardHandler)
	s, err := Listen(cfg, "test", logger)
	if err != nil {
		t.Fatal(err)
	}
	p, err := proxy.Start(cfg, logger)
	if err != nil {
		t.Fatal(err)
	}
	s.Serve(p)
	t.Cleanup(func() { s.Close(); p.Close() })
	testserver.Eventually(t, "the proxy is ready", p.Ready)
	return s
}

type exchange struct {
	request string // method, path and body
	header  string // "Name: value"
	want    int
}

func expect(t *testing.T, address string, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		words := append(strings.SplitN(e.request, " ", 3), "")
		request, _ := http.NewRequest(words[0], "http://"+address+words[1], strings.NewReader(words[2]))
		if name, value, ok := strings.Cut(e.header, ": "); name == "Host" {
			request.Host = value
		} else if ok {
			request.Header.Set(name, value)
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != e.want || !strings.Contains(response.Header.Get("Content-Security-Policy"), "frame-ancestors 'none'") {
			t.Errorf("%+v: got %d, %.200s", e, response.StatusCode, body)
		}
	}
}

func TestForeignPagesAreKeptOut(t *testing.T) {
	address := testserver.FreeAddr(t)
	start(t, "admin: "+address)
	expect(t, address, []exchange{
		{"GET /", "", 200},
		{"GET /", "Sec-Fetch-Site: cross-site", 200}, // a link to the dashboard
		{"GET /api/locate?key=k", "Host: localhost:8000", 200},
		{"GET /api/locate?key=k", "Host: [::1]", 200},
		{"GET /api/locate?key=k", "Sec-Fetch-Site: same-origin", 200},
		{"GET /api/reshard/progress", "Origin: http://" + address, 200},
		{"GET /api/status", "Host: rebound.example", 403},
		{"GET /api/status", "Host: 127.0.0.1.example", 403},
		{"GET /metrics", "Host: localhost.example", 403},
		{"GET /api/status", "Sec-Fetch-Site: cross-site", 403},
		{"POST /api/bigkeys {}", "Sec-Fetch-Site: same-site", 403},
		{"POST /api/reshard/start {}", "Origin: http://other.example", 403},
		{"POST /api/reshard/abort {}", "Origin: null", 403},
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	address := testserver.FreeAddr(t)
	start(t, "admin: "+address)
	expect(t, address, []exchange{
		{"GET /api/locate", "", 400},
		{"GET /api/locate?key=k&db=-1", "", 400},
		{"GET /api/locate?key=&db=99999", "", 200},
		{"GET /api/bigkeys", "", 405},
		{`POST /api/bigkeys {"top":0}`, "", 400},
		{`POST /api/bigkeys {"rate":-1}`, "", 400},
		{`POST /api/bigkeys {"tpo":1}`, "", 400},
		{`POST /api/bigkeys {"match":"` + strings.Repeat("x", maxBodyBytes) + `"}`, "", 400},
		{`POST /api/bigkeys {}`, "", 200},
		{`POST /api/bigkeys`, "", 200},
	})
}

func TestTheTokenGuardsTheAPIAndProbesShowNoKeys(t *testing.T) {
	address, probes := testserver.FreeAddr(t), testserver.FreeAddr(t)
	start(t, fmt.Sprintf("admin: %s\nprobes: %s\nadmin_token: sesame", address, probes))
	expect(t, address, []exchange{
		{"GET /api/status", "", 401},
		{"GET /api/locate?key=k", "Authorization: Bearer sesam", 401},
		{"POST /api/reshard/start {}", "Authorization: Bearer ", 401},
		{"GET /api/reshard/progress", "Authorization: Bearer sesame", 200},
		{"GET /", "Host: ringside.example", 200},
		{"GET /readyz", "", 200},
	})
	expect(t, probes, []exchange{
		{"GET /healthz", "Host: pod.example", 200},
		{"GET /readyz", "", 200},
		{"GET /metrics", "", 200},
		{"GET /", "", 404},
		{"GET /api/status", "Authorization: Bearer sesame", 404},
	})
}

func TestAnOpenAddressLocksWhenItLosesItsToken(t *testing.T) {
	s := &Server{proxy: start(t, "admin: off").proxy, local: false}
	recorder := httptest.NewRecorder()
	s.checkHost(http.NotFoundHandler()).ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, "http://localhost/api/status", nil))
	if recorder.Code != http.StatusForbidden {
		t.Errorf("got %d", recorder.Code)
	}
}

func TestStatusOverAUnixSocketHoldsNoSecret(t *testing.T) {
	shard := testserver.StartRedis(t)
	shard.Text("ACL", "SETUSER", "app", "on", ">sesame", "~*", "&*", "+@all")
	url := strings.Replace(shard.URL(), "//", "//app:sesame@", 1)
	s := start(t, fmt.Sprintf("admin: unix://%s\nadmin_token: sesame\nshards: [{name: \"a\\u202e<b>\", url: %q}]", filepath.Join(testserver.ShortDir(t), "s"), url))
	status, err := adminclient.Call[Status](t.Context(), adminclient.New(s.proxy.Config()), StatusPath, nil)
	if err != nil || !status.Ready || status.Shards[0].Name != `a\xe2\x80\xae<b>` || strings.Contains(fmt.Sprint(status), "sesame") {
		t.Errorf("%+v, %v", status, err)
	}
}

func TestAClientAtTheWrongPortIsToldSo(t *testing.T) {
	listen := start(t, "admin: off").proxy.Config().Listen[0]
	_, err := adminclient.Call[Status](t.Context(), adminclient.New(&config.Config{Admin: listen}), StatusPath, nil)
	if err == nil || !strings.Contains(err.Error(), "is that a proxy's `admin` address?") {
		t.Errorf("got %v", err)
	}
}

func TestATakenAddressNamesItsFlag(t *testing.T) {
	address := testserver.FreeAddr(t)
	s := start(t, "admin: "+address)
	if _, err := Listen(s.proxy.Config(), "", s.logger); err == nil || !strings.Contains(err.Error(), "--admin off") {
		t.Errorf("got %v", err)
	}
}

func TestTheDashboardLoadsNothingFromOutsideAndWritesNoMarkup(t *testing.T) {
	files, _ := fs.Glob(assets, "dashboard/*")
	forbidden := regexp.MustCompile(`https?://[^'"]*|innerHTML|outerHTML|insertAdjacentHTML|document\.write`)
	for _, file := range files {
		text, err := assets.ReadFile(file)
		for _, match := range forbidden.FindAllString(string(text), -1) {
			if match != "http://www.w3.org/2000/svg" {
				err = cmp.Or(err, fmt.Errorf("it has %s", match))
			}
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}
