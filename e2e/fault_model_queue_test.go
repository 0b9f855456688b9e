package e2e

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// newQueueObject is a list of distinct elements. Its state is the elements, separated by spaces.
func newQueueObject(key string) objectModel[string] {
	return objectModel[string]{
		keys:          []string{key},
		maxWriteCount: 150,
		read:          newReadOperation(faultRequest{{"LRANGE", key, "0", "-1"}}, func(elements string) string { return "[" + elements + "]" }),
		planWrite: func(elements string, serial int, random *rand.Rand) modelOperation[string] {
			switch choice := random.IntN(4); {
			case choice == 0:
				return newPopOperation([]string{"LPOP", key}, func(head string) string { return head })
			case choice == 1 && elements != "": // an empty queue would delay the whole pipeline
				return newPopOperation([]string{"BLPOP", key, "0.05"}, func(head string) string { return "[" + key + " " + head + "]" })
			default:
				return newPushOperation(key, strconv.Itoa(serial))
			}
		},
	}
}

func newPushOperation(key, element string) modelOperation[string] {
	return modelOperation[string]{
		request: faultRequest{{"RPUSH", key, element}},
		apply: func(elements string) (string, string) {
			pushed := append(strings.Fields(elements), element)
			return strings.Join(pushed, " "), strconv.Itoa(len(pushed))
		},
	}
}

func newPopOperation(args []string, formatReply func(head string) string) modelOperation[string] {
	return modelOperation[string]{
		request: faultRequest{args},
		apply: func(elements string) (string, string) {
			if elements == "" {
				return "", "nil"
			}
			head, tail, _ := strings.Cut(elements, " ")
			return tail, formatReply(head)
		},
	}
}
