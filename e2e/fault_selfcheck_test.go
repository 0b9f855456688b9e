package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
)

// historyStep is an operation and the result that an oracle is told.
type historyStep[State comparable] struct {
	operation modelOperation[State]
	result    requestResult
}

func (o modelOperation[State]) withReply(text string) historyStep[State] {
	return historyStep[State]{o, requestResult{outcome: outcomeAcknowledged, text: text}}
}

func (o modelOperation[State]) withOutcome(outcome requestOutcome) historyStep[State] {
	return historyStep[State]{o, requestResult{outcome: outcome}}
}

// expectVerdicts checks that the oracle accepts every step of the valid histories, and all but the last of the invalid ones.
func expectVerdicts[State comparable](t *testing.T, valid, invalid map[string][]historyStep[State]) {
	t.Helper()
	for isValid, histories := range map[bool]map[string][]historyStep[State]{true: valid, false: invalid} {
		for name, steps := range histories {
			oracle := newObjectOracle[State]()
			for i, step := range steps {
				err := oracle.recordResult(step.operation, step.result)
				expectsError := !isValid && i == len(steps)-1
				if (err != nil) != expectsError {
					t.Errorf("%s: step %d returned %v, expected an error: %t", name, i, err, expectsError)
				}
			}
		}
	}
}

func TestFaultOracleOfCounter(t *testing.T) {
	model := newCounterObject("key")
	add := func(increment int) modelOperation[int] { return model.planWrite(0, increment, nil) }
	read := model.read.withReply
	expectVerdicts(t, map[string][]historyStep[int]{
		"unknown write never runs":    {add(1).withOutcome(outcomeUnknown), read("nil"), add(2).withReply("2")},
		"unknown write runs late":     {add(1).withOutcome(outcomeUnknown), add(2).withReply("2"), read("2"), read("3")},
		"unknown writes out of order": {add(1).withOutcome(outcomeUnknown), add(2).withOutcome(outcomeUnknown), read("2"), read("3")},
	}, map[string][]historyStep[int]{
		"lost write":                   {add(1).withReply("1"), add(2).withReply("3"), add(3).withReply("4")},
		"lost key":                     {add(1).withReply("1"), read("nil")},
		"duplicated write":             {add(1).withReply("1"), add(2).withReply("5")},
		"stale read":                   {add(1).withReply("1"), add(2).withReply("3"), read("1")},
		"unknown write runs twice":     {add(1).withOutcome(outcomeUnknown), read("1"), read("2")},
		"observed write is undone":     {add(1).withOutcome(outcomeUnknown), read("1"), read("nil")},
		"refused write runs":           {add(1).withOutcome(outcomeNotExecuted), read("1")},
		"loss beside an unknown write": {add(1).withReply("1"), add(2).withOutcome(outcomeUnknown), read("2")},
	})
}

func TestFaultOracleOfTransaction(t *testing.T) {
	model := newTransactionObject("key")
	write := model.planWrite(0, 5, nil)
	expectVerdicts(t, map[string][]historyStep[int]{
		"all":     {write.withOutcome(outcomeUnknown), model.read.withReply("[5 5]")},
		"nothing": {write.withOutcome(outcomeUnknown), model.read.withReply("[nil nil]")},
	}, map[string][]historyStep[int]{
		"partial effect": {write.withOutcome(outcomeUnknown), model.read.withReply("[5 nil]")},
		"partial reply":  {write.withReply("[5 -ERR lost the connection]")},
	})
}

func TestFaultOracleOfQueue(t *testing.T) {
	pushA, pushB := newPushOperation("key", "a").withReply("1"), newPushOperation("key", "b").withReply("2")
	pop := newPopOperation([]string{"LPOP", "key"}, func(head string) string { return head })
	read := newQueueObject("key").read.withReply
	expectVerdicts(t, map[string][]historyStep[string]{
		"unknown pop runs late": {pop.withOutcome(outcomeUnknown), pushA, pushB, pop.withReply("b"), read("[]")},
	}, map[string][]historyStep[string]{
		"lost element": {pushA, pushB, pop.withReply("b")},
		"popped twice": {pushA, pushB, pop.withReply("a"), pop.withReply("a")},
		"reordered":    {pushA, pushB, read("[b a]")},
		"phantom":      {pushA, read("[a z]")},
		"restored key": {pushA, pop.withReply("a"), read("[a]")},
	})
}

func TestFaultOracleOfStream(t *testing.T) {
	const delivery = "[[key [[1-0 [value a]]]]]"
	readGroup, read := newReadGroupOperation("key").withReply, newStreamObject("key").read.withReply
	afterDelivery := func(steps ...historyStep[streamState]) []historyStep[streamState] {
		prefix := []historyStep[streamState]{newCreateGroupOperation("key").withReply("OK"), newAddEntryOperation("key", "a").withReply("1-0"), readGroup(delivery)}
		return append(prefix, steps...)
	}
	acknowledge := newAcknowledgeOperation("key", 0).withReply("1")
	expectVerdicts(t, map[string][]historyStep[streamState]{
		"acknowledged": afterDelivery(read("[[[1-0 [value a]]] [1-0]]"), acknowledge, read("[[[1-0 [value a]]] []]"), readGroup("nil")),
	}, map[string][]historyStep[streamState]{
		"delivered twice":    afterDelivery(readGroup(delivery)),
		"lost pending entry": afterDelivery(read("[[[1-0 [value a]]] []]")),
		"lost XACK":          afterDelivery(acknowledge, acknowledge),
		"lost group":         afterDelivery(readGroup("-NOGROUP No such key")),
	})
}

func TestFaultOracleOfStaticKeys(t *testing.T) {
	for text, isValid := range map[string]bool{getStaticValue(1, "key"): true, getStaticValue(0, "key"): false, "nil": false} {
		err := checkStaticValues(1, []string{"key"}, []requestResult{{outcome: outcomeAcknowledged, text: text}})
		if (err == nil) != isValid {
			t.Errorf("the reply %q returned %v, expected valid: %t", text, err, isValid)
		}
	}
}

// expectErrorText checks that err contains expected, or is nil if expected is empty.
func expectErrorText(t *testing.T, name string, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || !strings.Contains(fmt.Sprint(err), expected) {
		t.Errorf("%s: got the error %v, expected %q", name, err, expected)
	}
}

func TestFaultOracleOfScan(t *testing.T) {
	for pages, expected := range map[string]string{
		"a object:0:x,b": "",
		"a":              `"b" 0 times`,
		"a b,a":          `"a" 2 times`,
		"a a,b":          "twice in one page",
		"a b object:1:x": "never written",
	} {
		oracle := newScanOracle(0, []string{"a", "b"})
		var err error
		for page := range strings.SplitSeq(pages, ",") {
			err = cmp.Or(err, oracle.checkPage(strings.Fields(page)))
		}
		expectErrorText(t, pages, cmp.Or(err, oracle.checkCompleteness()), expected)
	}
}

func TestFaultOracleOfMessages(t *testing.T) {
	outcomes := []requestOutcome{outcomeAcknowledged, outcomeUnknown, outcomeAcknowledged, outcomeNotExecuted, outcomeAcknowledged}
	serverIDs := []string{"a", "", "a", "", "b"}
	for serials, expected := range map[string]string{
		"1 2 3 5": "",
		"1 3 5":   "",
		"5 1 3 2": "",
		"3 5":     "has not delivered message 1",
		"3 1 5":   "message 1 after 3",
		"1 1 3 5": "twice",
		"1 3 4 5": "although PUBLISH",
		"1 3 5 6": "the last published is 5",
	} {
		oracle, receiver := newChannelOracle(), &subscription{}
		var err error
		for i, outcome := range outcomes {
			err = cmp.Or(err, oracle.endPublish(oracle.beginPublish(), requestResult{outcome: outcome, startTime: time.Now()}, serverIDs[i], true))
		}
		for text := range strings.FieldsSeq(serials) {
			serial, _ := strconv.Atoi(text)
			err = cmp.Or(err, oracle.recordDelivery(receiver, serial))
		}
		_, deliveryErr := oracle.checkDeliveries([]*subscription{receiver})
		expectErrorText(t, serials, cmp.Or(err, deliveryErr), expected)
	}
}

func TestFaultClientClassifiesErrors(t *testing.T) {
	for text, expected := range map[string]requestOutcome{
		`ERR shard "a" is unavailable: connection refused`: outcomeNotExecuted,
		"TRYAGAIN the key is being moved to another shard": outcomeNotExecuted,
		`ERR shard "a" did not answer within 1s`:           outcomeUnknown,
		`ERR lost the connection to shard "a"`:             outcomeUnknown,
		"NOGROUP No such key":                              outcomeAcknowledged,
	} {
		actual := classifyReply(resp.Value{Kind: resp.Error, Bytes: []byte(text)})
		if actual != expected {
			t.Errorf("%q has the outcome %q, expected %q", text, actual, expected)
		}
	}
}

func TestFaultGateDiscardsOnlyConcurrentAcknowledgements(t *testing.T) {
	var gate workloadGate
	generationBefore, _ := gate.getState()
	reopenFirst, reopenSecond := gate.closeGate(), gate.closeGate()
	reopenFirst()
	reopenFirst()
	if _, isOpen := gate.getState(); isOpen {
		t.Error("the gate is open while a failover holds it")
	}
	reopenSecond()
	generationAfter, _ := gate.getState()
	for generation, expected := range map[gateGeneration]requestOutcome{generationBefore: outcomeUnknown, generationAfter: outcomeAcknowledged} {
		results := []requestResult{{outcome: outcomeAcknowledged}, {outcome: outcomeNotExecuted}}
		gate.discardAcknowledgements(generation, results)
		if results[0].outcome != expected || results[1].outcome != outcomeNotExecuted {
			t.Errorf("generation %d has the results %v, expected %q and %q", generation, results, expected, outcomeNotExecuted)
		}
	}
}

func TestFaultScheduleDependsOnlyOnSeed(t *testing.T) {
	planRounds := func(seed uint64) (rounds []string) {
		schedule := newFaultSchedule(seed, &plainTopology{ringResharder: newRingResharder(nil, nil)})
		for range 200 {
			round := schedule.planRound()
			if round.reshard.sourceIndex == round.reshard.destinationIndex {
				t.Fatalf("the source is the destination in %s", round)
			}
			rounds = append(rounds, round.String())
		}
		return rounds
	}
	first, repeated, other := planRounds(1), planRounds(1), planRounds(2)
	if !slices.Equal(first, repeated) || slices.Equal(first, other) {
		t.Error("expected equal schedules for equal seeds only")
	}
}

func TestFaultReportRejectsVacuousRun(t *testing.T) {
	report := newFaultReport()
	report.countResult("counter", requestResult{outcome: outcomeUnknown})
	report.countResult("counter", requestResult{outcome: outcomeNotExecuted})
	report.addCount(checkedSection, completeScanCount, 1)
	report.addCount(checkedSection, completeMessageCount, 1)
	report.addCount(checkedSection, orderedMessageCount, 1)
	report.addCount(phaseSection, phaseCopy.String(), 1)
	expectErrorText(t, "no acknowledgement", report.checkCoverage(nil), `"counter"`)
	report.countResult("counter", requestResult{outcome: outcomeAcknowledged})
	expectErrorText(t, "no reshard", report.checkCoverage(nil), "no reshard")
	report.addCount(reshardSection, string(reshardDone), 1)
	expectErrorText(t, "no fault", report.checkCoverage([]faultType{{name: "kill"}}), `"kill"`)
	expectErrorText(t, "covered", report.checkCoverage(nil), "")
}
