package main

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ringside-proxy/ringside/internal/admin"
	"github.com/ringside-proxy/ringside/internal/testserver"
)

func TestTopFitsTheScreenAndKeepsTheDeadShardOnIt(t *testing.T) {
	status := admin.Status{HotKeys: slices.Repeat([]admin.HotKey{{Key: "hot"}}, 32), TopClients: slices.Repeat([]admin.Client{{Name: "busy"}}, 32)}
	for i := range 200 {
		status.Shards = append(status.Shards, admin.Shard{Name: "s" + strconv.Itoa(i), State: admin.StateUp})
	}
	status.Shards[150].State, status.Shards[150].Reason = admin.StateDown, "refused"
	for _, height := range []int{1, 5, 24, 60} {
		lines := fitStatus(status, height)
		screen := strings.Join(lines, "\n")
		if len(lines) > height || height >= 24 && !testserver.Matches(screen, "...\ns150 ...hot...busy...") {
			t.Errorf("%d lines:\n%s", height, screen)
		}
	}
}
