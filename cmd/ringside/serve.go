package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/memlimit"
	"github.com/ringside-proxy/ringside/proxy"
)

// drainInterval is how often a proxy that is shutting down looks whether its clients have gone.
const drainInterval = 20 * time.Millisecond

func newServeCommand() *cobra.Command {
	return serving(&cobra.Command{Use: "serve", Short: "Run the proxy; this is also what ringside does with no command"})
}

// serving makes cmd run the proxy.
func serving(cmd *cobra.Command) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return serve(cmd) }
	cmd.Args = cobra.NoArgs
	addShardFlag(cmd)
	flags := cmd.Flags()
	flags.StringArray("listen", nil, "serve clients on this `address`, host:port or unix:///path (default 127.0.0.1:6379)")
	flags.String("admin", "", "serve the dashboard and metrics on this `address`, or off (default 127.0.0.1:9379)")
	flags.String("probes", "", "serve only /metrics, /healthz and /readyz on this `address`")
	flags.StringArray("cluster", nil, "front the Redis Cluster that has a node at this `URL`")
	flags.Int("workers", 0, "the `number` of event loops; 0 follows the CPU quota")
	flags.String("data-dir", "", "keep embedded shards in this `directory` (default ringside-data)")
	flags.String("log-level", "", "debug, info, warn or error")
	flags.String("log-format", "", "text or json")
	return cmd
}

func serve(cmd *cobra.Command) error {
	cfg, err := loadConfig(cmd)
	if err == nil {
		err = fitToContainer(cfg)
	}
	if err != nil {
		return err
	}
	memlimit.Apply(cfg.Limits.Memory)
	logger := newLogger(cfg.Log)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	signal.Ignore(syscall.SIGHUP) // until config.Watch takes it, it would end the process
	web, err := admin.Listen(cfg, thisBuild().Version, logger)
	if err != nil {
		return err
	}
	p, err := proxy.Start(cfg, logger)
	if err != nil {
		web.Close()
		return err
	}
	shareSockets(cfg, logger)
	web.Serve(p)

	ctx, stopWatching := context.WithCancel(context.Background())
	go func() {
		defer stopWatching()
		if <-signals == syscall.SIGTERM {
			web.Drain()
			drain(p, signals, logger)
		}
	}()
	config.Watch(ctx, cfg, configPath(cmd), cmd.Flags(), func(cfg *config.Config, err error) {
		if err == nil {
			err = reload(p, cfg, logger)
		}
		if web.Reloaded(err == nil); err != nil {
			logger.Error("the new config is not applied", "error", err)
		} else {
			logger.Info("config reloaded")
		}
	})
	signal.Ignore(syscall.SIGHUP)
	web.Drain()
	p.CloseClients()
	signal.Stop(signals) // no reply is pending now, so one more may end the process, should closing hang
	web.Close()
	return p.Close()
}

func reload(p *proxy.Proxy, cfg *config.Config, logger *slog.Logger) error {
	logWarnings(cfg, logger)
	err := fitToContainer(cfg)
	if err == nil {
		err = p.Reload(cfg)
	}
	if err != nil {
		return err
	}
	memlimit.Apply(cfg.Limits.Memory)
	shareSockets(cfg, logger)
	return nil
}

// fitToContainer fills in the memory limit, and refuses the default shards where the image or the service forbids them.
func fitToContainer(cfg *config.Config) error {
	if required, _ := strconv.ParseBool(os.Getenv("RINGSIDE_REQUIRE_SHARDS")); required && cfg.DefaultShards {
		return errors.New("no shards are configured, and data kept in this container would be lost with it; " +
			"pass --shard, set RINGSIDE_SHARDS, or mount a config and name it in RINGSIDE_CONFIG (`url: embedded` with a volume keeps data here)")
	}
	cfg.Limits.Memory = memlimit.ResolveLimit(cfg.Limits.Memory)
	return nil
}

// shareSockets opens the clients' Unix sockets to the process's group, which is how another container's user reaches them.
func shareSockets(cfg *config.Config, logger *slog.Logger) {
	for _, address := range cfg.Listen {
		if network, path := config.SplitAddress(address); network == "unix" && path[0] != '@' {
			if info, err := os.Stat(path); err != nil || os.Chmod(path, info.Mode().Perm()|0o060) != nil {
				logger.Warn("cannot open the socket to its group", "path", path)
			}
		}
	}
}

// drain returns when the last client has gone, shutdown_grace has passed, or another signal comes.
// New connections are still served, since an application that is finishing may need them.
func drain(p *proxy.Proxy, signals <-chan os.Signal, logger *slog.Logger) {
	grace := p.Config().ShutdownGrace
	logger.Info("shutting down once the clients have gone", "clients", p.Clients(), "shutdown_grace", grace)
	for deadline := time.After(grace); p.Clients() > 0; {
		select {
		case <-signals:
			return
		case <-deadline:
			logger.Warn("shutdown_grace has passed; closing the remaining clients", "clients", p.Clients())
			return
		case <-time.After(drainInterval):
		}
	}
}
