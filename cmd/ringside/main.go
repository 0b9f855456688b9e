// Ringside makes a set of Redis servers look like one to any Redis client.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/ringside-proxy/ringside/config"
)

// commands lists the subcommands; each has a file of its own.
var commands = []func() *cobra.Command{
	newServeCommand,
	newStatusCommand,
	newTopCommand,
	newBigKeysCommand,
	newVersionCommand,
	newLocateCommand,
	newCheckCommand,
	newDetectCommand,
	newImportCommand,
	newCompareCommand,
	newReshardCommand,
	newAdoptCommand,
	newForgetCommand,
	newEngineCommand,
}

// errReported ends a command with exit code 1 after it has said why.
var errReported = errors.New("failure already reported")

func main() {
	if err := newRootCommand().Execute(); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "ringside:", err)
		}
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "ringside",
		Short:         "Ringside makes a set of Redis servers look like one to any Redis client",
		Version:       thisBuild().String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringP("config", "c", "", "read the settings from this YAML `file` (or set RINGSIDE_CONFIG)")
	flags.Bool("json", false, "print a report as JSON")
	for _, newCommand := range commands {
		root.AddCommand(newCommand())
	}
	root.SetVersionTemplate("{{.Version}}\n")
	explainMistakes(serving(root))
	return root
}

// addShardFlag adds --shard, which loadConfig reads in place of the file's shards.
func addShardFlag(cmd *cobra.Command) {
	cmd.Flags().StringArray("shard", nil, "a shard as `[NAME=]URL`; repeat it for each")
}

// configPath returns the config file's path, or "" if there is none.
func configPath(cmd *cobra.Command) string {
	path, _ := cmd.Flags().GetString("config")
	return cmp.Or(path, os.Getenv("RINGSIDE_CONFIG"))
}

// loadConfig reads the file, the environment and the command's flags, and logs their warnings.
func loadConfig(cmd *cobra.Command) (*config.Config, error) {
	if flag := cmd.Flags().Lookup("config"); flag.Changed && flag.Value.String() == "" {
		// An unset variable in `-c "$FILE"` must not mean "no users, no shards".
		return nil, errors.New("-c: the file's name is empty; give one, or leave out -c to get the defaults")
	}
	cfg, err := config.Load(configPath(cmd), cmd.Flags())
	if err == nil {
		logWarnings(cfg, newLogger(cfg.Log))
	}
	return cfg, err
}

func logWarnings(cfg *config.Config, logger *slog.Logger) {
	for _, warning := range cfg.Warnings {
		logger.Warn(warning)
	}
}

// newLogger returns a logger that writes to standard error.
func newLogger(settings config.Log) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(settings.Level)) // package config has checked it
	options := &slog.HandlerOptions{Level: level}
	if settings.Format == "json" {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// wantsJSON reports whether --json was given.
func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json")
	return wanted
}

// printJSON writes a report to standard output.
func printJSON[Report any](cmd *cobra.Command, report Report) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(report)
}
