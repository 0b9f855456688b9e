package engine

import (
	"strings"
	"time"
)

// stats are the counters of INFO.
type stats struct {
	hits, misses, expired, evicted  int64
	connections, outputLimitKills   int64
	rejectedConnections, fullSyncs  int64
	partialSyncs, partialSyncErrors int64
	commands                        []commandStats // by command.Spec.ID
	errorReplies                    int64
	errors                          map[string]int64 // by code
	peakMemory                      int64

	sampled       time.Time
	sampledCalls  int64
	callsInSecond int64
}

type commandStats struct {
	calls, rejected, failed int64
	time                    time.Duration
}

func (s *stats) reset() {
	clear(s.commands)
	*s = stats{commands: s.commands}
}

// maxErrorCodes bounds the codes that are counted apart, since scripts can make up any number.
const maxErrorCodes = 128

func (s *stats) countError(text string) {
	s.errorReplies++
	code, _, spaced := strings.Cut(text, " ")
	if !spaced || len(code) > 32 || !isPlainName(code) {
		code = "ERR"
	}
	if count := s.errors[code]; count > 0 || len(s.errors) < maxErrorCodes {
		put(&s.errors, strings.Clone(code), count+1)
	}
}

func (s *stats) calls() (total int64) {
	for i := range s.commands {
		total += s.commands[i].calls
	}
	return total
}

func (s *stats) sample(now time.Time, usedMemory int64) {
	s.peakMemory = max(s.peakMemory, usedMemory)
	if elapsed := now.Sub(s.sampled); elapsed >= time.Second {
		calls := s.calls()
		s.callsInSecond = int64(float64(calls-s.sampledCalls) / elapsed.Seconds())
		s.sampled, s.sampledCalls = now, calls
	}
}
