package e2e

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"strconv"
	"strings"
)

// streamState is a stream with one group and one consumer. Entry i has the ID 1-i.
type streamState struct {
	hasGroup bool
	// values has the value of each entry, separated by spaces.
	values         string
	deliveredCount int
	// pendingMask has bit i set if entry i is delivered and not acknowledged.
	pendingMask uint64
}

func formatStreamID(index int) string { return fmt.Sprint("1-", index) }

func formatStreamEntry(index int, value string) string {
	return fmt.Sprintf("[%s [value %s]]", formatStreamID(index), value)
}

func newStreamObject(key string) objectModel[streamState] {
	// The script omits the idle times that XPENDING reports, and tolerates a stream that does not exist yet.
	const readScript = `if redis.call('EXISTS', KEYS[1]) == 0 then return false end
local pending = redis.call('XPENDING', KEYS[1], 'group', '-', '+', 64)
for i, entry in ipairs(pending) do pending[i] = entry[1] end
return {redis.call('XRANGE', KEYS[1], '-', '+'), pending}`
	return objectModel[streamState]{
		keys:          []string{key},
		maxWriteCount: 64, // the width of pendingMask
		read:          newReadOperation(faultRequest{{"EVAL", readScript, "1", key}}, formatStreamState),
		planWrite: func(state streamState, serial int, random *rand.Rand) modelOperation[streamState] {
			switch choice := random.IntN(5); {
			case !state.hasGroup:
				return newCreateGroupOperation(key)
			case choice == 0 && state.pendingMask != 0:
				return newAcknowledgeOperation(key, bits.TrailingZeros64(state.pendingMask))
			case choice <= 2:
				return newReadGroupOperation(key)
			default:
				return newAddEntryOperation(key, strconv.Itoa(serial))
			}
		},
	}
}

func formatStreamState(state streamState) string {
	if !state.hasGroup {
		return "nil"
	}
	var entries, pendingIDs []string
	for index, value := range strings.Fields(state.values) {
		entries = append(entries, formatStreamEntry(index, value))
		if state.pendingMask&(1<<index) != 0 {
			pendingIDs = append(pendingIDs, formatStreamID(index))
		}
	}
	return fmt.Sprint([][]string{entries, pendingIDs})
}

func newCreateGroupOperation(key string) modelOperation[streamState] {
	return modelOperation[streamState]{
		request: faultRequest{{"XGROUP", "CREATE", key, "group", "0", "MKSTREAM"}},
		apply: func(state streamState) (streamState, string) {
			if state.hasGroup {
				return state, "-BUSYGROUP Consumer Group name already exists"
			}
			return streamState{hasGroup: true}, "OK"
		},
	}
}

func newAddEntryOperation(key, value string) modelOperation[streamState] {
	return modelOperation[streamState]{
		request: faultRequest{{"XADD", key, "1-*", "value", value}},
		apply: func(state streamState) (streamState, string) {
			id := formatStreamID(len(strings.Fields(state.values)))
			state.values += " " + value
			return state, id
		},
	}
}

func newReadGroupOperation(key string) modelOperation[streamState] {
	return modelOperation[streamState]{
		request: faultRequest{{"XREADGROUP", "GROUP", "group", "consumer", "COUNT", "1", "STREAMS", key, ">"}},
		apply: func(state streamState) (streamState, string) {
			values := strings.Fields(state.values)
			index := state.deliveredCount
			if index == len(values) {
				return state, "nil"
			}
			state.deliveredCount++
			state.pendingMask |= 1 << index
			return state, fmt.Sprintf("[[%s [%s]]]", key, formatStreamEntry(index, values[index]))
		},
	}
}

func newAcknowledgeOperation(key string, index int) modelOperation[streamState] {
	return modelOperation[streamState]{
		request: faultRequest{{"XACK", key, "group", formatStreamID(index)}},
		apply: func(state streamState) (streamState, string) {
			acknowledgedCount := state.pendingMask >> index & 1
			state.pendingMask &^= 1 << index
			return state, fmt.Sprint(acknowledgedCount)
		},
	}
}
