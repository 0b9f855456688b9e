package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/draft"
	"github.com/ringside-proxy/ringside/internal/nutcracker"
)

func newImportCommand() *cobra.Command {
	var pool string
	cmd := &cobra.Command{
		Use:     "import NUTCRACKER.YML",
		Short:   "Print the config that takes over a twemproxy pool",
		Example: "  ringside import /etc/nutcracker/nutcracker.yml --pool sessions > ringside.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			original, err := config.ReadFile(args[0])
			if err != nil {
				return err
			}
			imported, err := nutcracker.Import(original, pool, newHostResolver(cmd.Context()))
			var text string
			if err == nil {
				text, err = draftText(cmd, imported)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", args[0], err)
			}
			if wantsJSON(cmd) {
				return printJSON(cmd, struct {
					Config string   `json:"config"`
					Notes  []string `json:"notes"`
				}{text, imported.Comments})
			}
			return printDraft(cmd, text)
		},
	}
	cmd.Flags().StringVar(&pool, "pool", "", "the pool's `name`, if the file has several")
	return cmd
}

// newHostResolver returns a resolver with a cache, and with one timeout for all its lookups.
func newHostResolver(ctx context.Context) nutcracker.HostResolver {
	const timeout = 5 * time.Second
	deadline := time.Now().Add(timeout)
	cache := map[string][]netip.Addr{}
	return func(host string) []netip.Addr {
		if _, cached := cache[host]; !cached {
			ctx, cancel := context.WithDeadline(ctx, deadline)
			defer cancel()
			cache[host], _ = net.DefaultResolver.LookupNetIP(ctx, "ip", host) // a host that does not resolve is compared by name
		}
		return cache[host]
	}
}

func isTerminal(stream io.Writer) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// draftText keeps passwords off the screen.
func draftText(cmd *cobra.Command, d *draft.Draft) (string, error) {
	if isTerminal(cmd.OutOrStdout()) {
		d.HidePasswords()
	}
	return d.Text()
}

// printDraft also shows the comments to a person who has sent the config to a file.
func printDraft(cmd *cobra.Command, text string) error {
	if !isTerminal(cmd.OutOrStdout()) && isTerminal(cmd.ErrOrStderr()) {
		for line := range strings.Lines(text) {
			if comment, ok := strings.CutPrefix(line, "# "); ok {
				fmt.Fprint(cmd.ErrOrStderr(), comment)
			}
		}
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}
