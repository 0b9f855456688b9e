package admin

import (
	"embed"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"time"

	"github.com/ringside-proxy/ringside/internal/bigkeys"
	"github.com/ringside-proxy/ringside/internal/printable"
	"github.com/ringside-proxy/ringside/ring"
)

// The paths that commands call.
const (
	StatusPath  = "/api/status"  // GET returns a Status
	BigKeysPath = "/api/bigkeys" // POST takes bigkeys.Options and streams bigkeys.Updates
)

const maxBodyBytes = 64 << 10

//go:embed dashboard
var assets embed.FS

// dashboard needs no token: the files hold no data, and ask for one.
func dashboard() http.Handler {
	files, _ := fs.Sub(assets, "dashboard") // the name is valid
	return http.FileServerFS(files)
}

// Location says where a key lives.
type Location struct {
	Key string `json:"key"`
	DB  int    `json:"db"`
	// Shard is empty if none serves the key.
	Shard string `json:"shard"`
	// Hashed is the part of the key that places it, unless a pin does.
	Hashed string `json:"hashed,omitempty"`
	Slot   *int   `json:"slot,omitempty"`
}

func (s *Server) serveLocate(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	var db uint64
	var err error
	if query.Has("db") {
		db, err = strconv.ParseUint(query.Get("db"), 10, 31)
	}
	if err != nil || !query.Has("key") {
		refuse(w, http.StatusBadRequest, "give a key and, if it is not 0, a database number, as in /api/locate?key=user:1&db=2")
		return
	}
	key := []byte(printable.Parse(query.Get("key")))
	location := Location{Key: printable.Text(string(key)), DB: int(db), Shard: printable.Text(s.proxy.Locate(int(db), key))}
	placed := s.view().Ring
	if placed != nil {
		location.Hashed = printable.Text(string(placed.Tag(key)))
	}
	if s.proxy.Keeper() == nil || placed != nil && placed.SlotMode() {
		location.Slot = new(ring.Slot(key))
	}
	respond(w, http.StatusOK, location)
}

// serveBigKeys scans from inside the proxy, which alone can reach embedded shards.
func (s *Server) serveBigKeys(w http.ResponseWriter, r *http.Request) {
	options := bigkeys.Defaults
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&options)
	if err == nil || errors.Is(err, io.EOF) { // no body asks for the defaults
		err = options.Check()
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, printable.Text("the body must be a JSON object of top, rate and match: "+err.Error()))
		return
	}
	if s.scanning.Swap(true) {
		refuse(w, http.StatusConflict, "this proxy is already scanning for big keys; wait for that scan to end")
		return
	}
	defer s.scanning.Store(false)
	w.Header().Set("Content-Type", "application/x-ndjson")
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Time{}) // its passing would end the request's context
	bigkeys.Find(r.Context(), s.proxy.Fleet().Shards(), s.proxy.Config().AllDatabases(), options, func(update bigkeys.Update) {
		// These fail only if the caller has gone, which ends the scan.
		_ = control.SetWriteDeadline(time.Now().Add(writePatience))
		_ = json.NewEncoder(w).Encode(update)
		_ = control.Flush()
	})
}
