// Package adminclient calls the admin port of a running proxy.
package adminclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/ringside-proxy/ringside/config"
)

const maxReplyBytes = 256 << 20

// ErrNoProxy reports that nothing accepts connections at the admin address.
var ErrNoProxy = errors.New("no proxy answers at the admin address")

// Failure is the body of a refusal.
type Failure struct {
	Error string `json:"error"`
}

// Client calls one proxy.
type Client struct {
	cfg  *config.Config
	http *http.Client
}

// New returns a client of the proxy at the config's admin address.
func New(cfg *config.Config) *Client {
	network, address := config.SplitAddress(cfg.Admin)
	return &Client{cfg, &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: cfg.Timeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, fmt.Errorf("%w (%w); start one, or give its config with -c", ErrNoProxy, err)
			}
			return conn, nil
		},
	}}}
}

// Call sends a GET, or a POST if there is a JSON body, and returns the reply.
func Call[Reply any](ctx context.Context, c *Client, path string, body []byte) (reply Reply, err error) {
	err = Stream(ctx, c, path, body, func(only Reply) { reply = only })
	return reply, err
}

// Stream is Call for a reply of several JSON values, which it visits as they come.
func Stream[Reply any](ctx context.Context, c *Client, path string, body []byte, visit func(Reply)) error {
	response, err := c.send(ctx, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes))
	if response.StatusCode != http.StatusOK {
		var reason Failure
		if decoder.Decode(&reason) != nil || reason.Error == "" {
			return fmt.Errorf("%s answered with status %d; is that a proxy's `admin` address?", c.cfg.Admin, response.StatusCode)
		}
		return errors.New(reason.Error)
	}
	for first := true; ; first = false {
		var reply Reply
		if err := decoder.Decode(&reply); errors.Is(err, io.EOF) && !first {
			return nil
		} else if err != nil {
			return fmt.Errorf("cannot read the reply of %s: %w", c.cfg.Admin, err)
		}
		visit(reply)
	}
}

func (c *Client) send(ctx context.Context, path string, body []byte) (*http.Response, error) {
	if c.cfg.Admin == "" {
		return nil, fmt.Errorf("%w: `admin` is off in this config; turn it on, as in `admin: 127.0.0.1:9379`", ErrNoProxy)
	}
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	// The transport dials the real address. Every proxy accepts this name.
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.cfg.AdminToken != "" {
		request.Header.Set("Authorization", "Bearer "+c.cfg.AdminToken)
	}
	response, err := c.http.Do(request)
	err = errors.Unwrap(err) // without the URL, which the user never typed
	if err != nil && !errors.Is(err, ErrNoProxy) && !errors.Is(ctx.Err(), context.Canceled) {
		err = fmt.Errorf("%s gave no answer in HTTP (%w); is that a proxy's `admin` address?", c.cfg.Admin, err)
	}
	return response, err
}
