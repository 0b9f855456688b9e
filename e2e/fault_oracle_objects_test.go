package e2e

import (
	"fmt"
	"slices"
	"strings"
)

const (
	// maxUnknownWrites bounds the number of candidates, which is factorial in it.
	maxUnknownWrites = 4
	maxHistoryLength = 10
)

// modelOperation is a request and its specification.
type modelOperation[State comparable] struct {
	request faultRequest
	isRead  bool
	// apply returns the state after the request, and the formatted reply of one Redis. It is a pure function.
	apply func(State) (State, string)
}

// oracleCandidate is one explanation of all replies so far.
type oracleCandidate[State comparable] struct {
	state State
	// appliedMask has bit i set if unknownWrites[i] has run.
	appliedMask uint
}

type resultRecord struct {
	request faultRequest
	result  requestResult
}

// objectOracle decides whether the history of one object is linearizable, as the history grows. Only one request
// for the object is in flight at a time, so the only concurrency is that of writes with an unknown outcome, each of
// which may run once at any later time. The oracle keeps every state that these allow, and a reply that no such state
// explains is a violation.
type objectOracle[State comparable] struct {
	// candidates is never empty. It starts with the zero State.
	candidates    []oracleCandidate[State]
	unknownWrites []modelOperation[State]
	history       []resultRecord
}

func newObjectOracle[State comparable]() *objectOracle[State] {
	return &objectOracle[State]{candidates: make([]oracleCandidate[State], 1)}
}

// getPossibleState returns one of the states that the object may be in.
func (o *objectOracle[State]) getPossibleState() State { return o.candidates[0].state }

func (o *objectOracle[State]) acceptsWrites() bool { return len(o.unknownWrites) < maxUnknownWrites }

// recordResult returns an error if no linearization of the history explains result.
func (o *objectOracle[State]) recordResult(operation modelOperation[State], result requestResult) error {
	if result.outcome == outcomeAcknowledged || !operation.isRead {
		o.history = appendBounded(o.history, resultRecord{operation.request, result}, maxHistoryLength)
	}
	if result.outcome == outcomeUnknown && !operation.isRead {
		o.unknownWrites = append(o.unknownWrites, operation)
	}
	if result.outcome != outcomeAcknowledged {
		return nil
	}
	var matching []oracleCandidate[State]
	var expectedReplies []string
	for _, candidate := range o.expandCandidates() {
		state, expected := operation.apply(candidate.state)
		expectedReplies = appendUnique(expectedReplies, expected)
		if expected == result.text {
			matching = appendUnique(matching, oracleCandidate[State]{state, candidate.appliedMask})
		}
	}
	if len(matching) == 0 {
		return fmt.Errorf("got %q, expected one of %q, for the last of:%s", result.text, expectedReplies, o.formatHistory())
	}
	o.candidates = matching
	return nil
}

// expandCandidates adds the results of running the remaining unknown writes, in every subset and order.
func (o *objectOracle[State]) expandCandidates() []oracleCandidate[State] {
	expanded := slices.Clone(o.candidates)
	for i := 0; i < len(expanded); i++ {
		for writeIndex, write := range o.unknownWrites {
			bit := uint(1) << writeIndex
			if expanded[i].appliedMask&bit == 0 {
				state, _ := write.apply(expanded[i].state)
				expanded = appendUnique(expanded, oracleCandidate[State]{state, expanded[i].appliedMask | bit})
			}
		}
	}
	return expanded
}

func (o *objectOracle[State]) formatHistory() string {
	var text strings.Builder
	for _, record := range o.history {
		fmt.Fprintf(&text, "\n    %s => %s", record.request, record.result)
	}
	return text.String()
}

func appendUnique[T comparable](items []T, item T) []T {
	if slices.Contains(items, item) {
		return items
	}
	return append(items, item)
}
