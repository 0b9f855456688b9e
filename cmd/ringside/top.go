package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/adminclient"
)

const (
	shortestInterval = 100 * time.Millisecond
	topRows          = 10

	// On the alternate screen, without a cursor, and with long lines cut rather than wrapped.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[2K"
	eraseBelow  = "\x1b[J"
)

func newTopCommand() *cobra.Command {
	var interval time.Duration
	var count uint
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch a running proxy's shards, hot keys and clients",
		Long:  "Show `ringside status` live; q quits. Into a pipe it prints one report after another, and with --json one object a line.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if interval < shortestInterval {
				return fmt.Errorf("--interval: %s is too short; use %s or more", interval, shortestInterval)
			}
			cfg, err := loadConfig(cmd)
			if err != nil {
				return err
			}
			return top(cmd, adminclient.New(cfg), interval, count)
		},
	}
	addAdminFlag(cmd)
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "the time between reports")
	cmd.Flags().UintVarP(&count, "count", "n", 0, "stop after this many reports; 0 never stops")
	return cmd
}

func top(cmd *cobra.Command, client *adminclient.Client, interval time.Duration, count uint) error {
	ctx, quit := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer quit()
	status, err := fetchStatus(ctx, client)
	if err != nil {
		return err
	}
	show := func(status admin.Status, failure error) error { return printReport(cmd, status, failure) }
	if !wantsJSON(cmd) && count == 0 && term.IsTerminal(int(os.Stdout.Fd())) {
		defer takeTerminal(quit)()
		show = paint
	}
	for shown := uint(1); ; shown++ {
		if err := show(status, err); err != nil || shown == count {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			status, err = fetchStatus(ctx, client)
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return nil
		}
	}
}

func printReport(cmd *cobra.Command, status admin.Status, failure error) error {
	if failure != nil {
		return failure
	} else if wantsJSON(cmd) {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(status)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), statusText(status, math.MaxInt, topRows))
	return err
}

// takeTerminal switches to a screen of our own, and calls quit on q or Ctrl-C.
func takeTerminal(quit func()) (release func()) {
	input := int(os.Stdin.Fd())
	saved, err := term.MakeRaw(input)
	if err == nil {
		go func() {
			defer quit()
			for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ\x03\x04"); {
				if _, err := io.ReadFull(os.Stdin, key); err != nil {
					return
				}
			}
		}()
	}
	fmt.Print(enterScreen)
	return func() {
		if fmt.Print(leaveScreen); err == nil {
			_ = term.Restore(input, saved) // nothing more can be done for a terminal that has gone
		}
	}
}

// paint redraws the screen. It outlasts a proxy that restarts.
func paint(status admin.Status, failure error) error {
	_, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || height == 0 {
		height = 24
	}
	lines := fitStatus(status, height)
	if failure != nil {
		lines = []string{failure.Error(), "Trying again; q quits."}
	}
	_, err = fmt.Print(cursorHome, eraseLine, strings.Join(lines, "\r\n"+eraseLine), eraseBelow)
	return err
}

// fitStatus shortens the lists until the status has at most height lines.
func fitStatus(status admin.Status, height int) (lines []string) {
	for rows := height; rows > 0; rows-- {
		text := statusText(status, max(rows, height/3), rows)
		if lines = strings.Split(strings.TrimSuffix(text, "\n"), "\n"); len(lines) <= height {
			break
		}
	}
	return lines[:min(len(lines), height)]
}
