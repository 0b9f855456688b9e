package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/engine"
	"github.com/ringside-proxy/ringside/engine/server"
	"github.com/ringside-proxy/ringside/internal/netloop"
)

// enginePasswordVariable keeps the password out of the list of processes.
const enginePasswordVariable = "RINGSIDE_ENGINE_PASSWORD"

type engineFlags struct {
	listen, dataDir      string
	settings             []string
	allowUnauthenticated bool
	log                  config.Log
}

func newEngineCommand() *cobra.Command {
	var f engineFlags
	cmd := &cobra.Command{
		Use:   "engine",
		Short: "Serve one embedded engine as a Redis server of its own",
		Long: "Serve one embedded engine as a Redis server of its own, for example as a remote shard.\n\n" +
			"Set " + enginePasswordVariable + " to require a password, which any address but loopback needs.",
		Example: "  ringside engine --listen 127.0.0.1:7001 --data-dir shard-a --set maxmemory=1gb --set maxmemory-policy=allkeys-lru",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.listen, "listen", cmp.Or(os.Getenv("RINGSIDE_LISTEN"), "127.0.0.1:6379"), "serve on this `address`: host:port or unix:///path")
	flags.StringVar(&f.dataDir, "data-dir", cmp.Or(os.Getenv("RINGSIDE_DATA_DIR"), "ringside-engine"), "keep the data in this `directory`; \"\" keeps none")
	flags.StringArrayVar(&f.settings, "set", nil, "a setting as `NAME=VALUE`, named as in redis.conf; repeat it for each")
	flags.BoolVar(&f.allowUnauthenticated, "allow-unauthenticated", false, "listen beyond loopback without a password")
	flags.StringVar(&f.log.Level, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&f.log.Format, "log-format", "text", "text or json")
	return cmd
}

func (f *engineFlags) engineSettings() (map[string]string, error) {
	settings := map[string]string{"requirepass": os.Getenv(enginePasswordVariable)}
	for _, setting := range f.settings {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return nil, errors.New("--set takes NAME=VALUE, such as maxmemory=1gb")
		}
		settings[strings.ToLower(name)] = value
	}
	if strings.TrimSpace(settings["requirepass"]) == "" && !config.IsLocal(f.listen) && !f.allowUnauthenticated {
		return nil, fmt.Errorf("%q is reachable from other machines: set %s, or pass --allow-unauthenticated", f.listen, enginePasswordVariable)
	}
	return settings, nil
}

func (f *engineFlags) run(cmd *cobra.Command) error {
	if cmd.Flags().Changed("config") {
		return errors.New("the engine takes no config file; give its settings with --set NAME=VALUE")
	}
	settings, err := f.engineSettings()
	if err != nil {
		return err
	}
	logger := newLogger(f.log)
	netloop.Workers(1)
	// Strings lie outside the heap, which can thus be so small that any garbage has the collector run all the time.
	// Memory that is never touched raises its target, and costs nothing.
	defer runtime.KeepAlive(make([]byte, 16<<20))
	// Listening comes first, so that a busy port is reported before a long load and replicas can announce theirs.
	listener, err := netloop.Listen(f.listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		settings["port"] = strconv.Itoa(address.Port)
	}
	store, err := engine.Open(engine.Options{Dir: f.dataDir, Settings: settings, Logger: logger})
	if err != nil {
		return err
	}
	signalled, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	served, err := server.Serve(store, listener, logger)
	if err != nil {
		return errors.Join(err, store.Close())
	}
	logger.Info("engine ready", "listen", listener.Addr().String(), "data_dir", f.dataDir)
	select {
	case <-signalled.Done():
	case <-store.Shutdown():
	}
	err = served.Close()
	stop() // no reply is pending now, so one more signal may end the process, should saving hang
	return errors.Join(err, store.Close())
}
