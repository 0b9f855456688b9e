package reshard

import (
	"context"
	"encoding/json"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/adminclient"
)

// callPatience bounds every call but Plan, which may read all keys.
const callPatience = 15 * time.Second

// Client calls the Controller of a running proxy.
type Client struct {
	admin       *adminclient.Client
	fingerprint string
}

// NewClient returns a client of the proxy at the config's admin address.
func NewClient(cfg *config.Config) *Client { return &Client{adminclient.New(cfg), Fingerprint(cfg)} }

// Plan is Runner.Plan.
func (c *Client) Plan(ctx context.Context, options Options, exact bool) (Plan, error) {
	return adminclient.Call[Plan](ctx, c.admin, Path+"plan", request{options, exact, c.fingerprint}.encode())
}

// Start is Runner.Start.
func (c *Client) Start(options Options) (Progress, error) {
	return c.call("start", request{Options: options, Config: c.fingerprint}.encode())
}

// Abort is Runner.Abort.
func (c *Client) Abort() error {
	_, err := c.call("abort", request{}.encode())
	return err
}

// Poll is Runner.Progress.
func (c *Client) Poll() (Progress, error) { return c.call("progress", nil) }

func (c *Client) call(name string, body []byte) (Progress, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callPatience)
	defer cancel()
	return adminclient.Call[Progress](ctx, c.admin, Path+name, body)
}

func (r request) encode() []byte {
	body, _ := json.Marshal(r) // strings and numbers always encode
	return body
}
