package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
)

// maxStringWriteCount lets an object outlive several rounds.
const maxStringWriteCount = 300

// formatCounter formats the reply to GET of a counter that is only ever increased.
func formatCounter(value int) string {
	if value == 0 {
		return "nil"
	}
	return strconv.Itoa(value)
}

// newCounterObject increments by the serial, so that a duplicate cannot pass for an unknown write.
func newCounterObject(key string) objectModel[int] {
	return objectModel[int]{
		keys:          []string{key},
		maxWriteCount: maxStringWriteCount,
		read:          newReadOperation(faultRequest{{"GET", key}}, formatCounter),
		planWrite: func(_, serial int, _ *rand.Rand) modelOperation[int] {
			return modelOperation[int]{
				request: faultRequest{{"INCRBY", key, strconv.Itoa(serial)}},
				apply:   func(value int) (int, string) { return value + serial, strconv.Itoa(value + serial) },
			}
		},
	}
}

// newRegisterObject deletes its key often, which shows a reshard that restores a deleted key.
func newRegisterObject(key string) objectModel[string] {
	formatValue := func(value string) string { return cmp.Or(value, "nil") }
	return objectModel[string]{
		keys:          []string{key},
		maxWriteCount: maxStringWriteCount,
		read:          newReadOperation(faultRequest{{"GET", key}}, formatValue),
		planWrite: func(_ string, serial int, random *rand.Rand) modelOperation[string] {
			newValue := strconv.Itoa(serial)
			request := faultRequest{{"GETSET", key, newValue}}
			if random.IntN(3) == 0 {
				newValue = ""
				request = faultRequest{{"GETDEL", key}}
			}
			return modelOperation[string]{request: request, apply: func(value string) (string, string) { return newValue, formatValue(value) }}
		},
	}
}

// newCounterPairObject is two counters that buildRequest increments atomically. They are always equal, so one int is their state.
func newCounterPairObject(key string, buildRequest func(first, second, increment string) faultRequest) objectModel[int] {
	first, second := key+":first", key+":second"
	formatPair := func(value int) string { return fmt.Sprintf("[%[1]s %[1]s]", formatCounter(value)) }
	return objectModel[int]{
		keys:          []string{first, second},
		maxWriteCount: maxStringWriteCount,
		read:          newReadOperation(faultRequest{{"MGET", first, second}}, formatPair),
		planWrite: func(_, serial int, _ *rand.Rand) modelOperation[int] {
			return modelOperation[int]{
				request: buildRequest(first, second, strconv.Itoa(serial)),
				apply:   func(value int) (int, string) { return value + serial, formatPair(value + serial) },
			}
		},
	}
}

func newTransactionObject(key string) objectModel[int] {
	return newCounterPairObject(key, func(first, second, increment string) faultRequest {
		return faultRequest{{"MULTI"}, {"INCRBY", first, increment}, {"INCRBY", second, increment}, {"EXEC"}}
	})
}

func newScriptObject(key string) objectModel[int] {
	const script = "return {redis.call('INCRBY', KEYS[1], ARGV[1]), redis.call('INCRBY', KEYS[2], ARGV[1])}"
	return newCounterPairObject(key, func(first, second, increment string) faultRequest {
		return faultRequest{{"EVAL", script, "2", first, second, increment}}
	})
}
