package engine

import (
	"errors"
	"fmt"
	"strings"
)

// eventClass is a set of the letters of notify-keyspace-events.
type eventClass uint16

const (
	eventGeneric eventClass = 1 << iota
	eventString
	eventList
	eventSet
	eventHash
	eventSortedSet
	eventExpired
	eventEvicted
	eventStream
	eventModule
	eventNew
	toKeyspace
	toKeyevent
	eventKeyMiss

	allEvents = eventNew - 1 // what the letter A stands for
)

// eventLetters has the letter of each class, in the order of their bits.
const eventLetters = "g$lshzxetdnKEm"

func parseEventClasses(letters string) (classes eventClass, _ error) {
	for _, letter := range letters {
		if bit := strings.IndexRune(eventLetters, letter); bit >= 0 {
			classes |= 1 << bit
		} else if letter == 'A' {
			classes |= allEvents
		} else {
			return 0, errors.New("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.") //nolint:staticcheck // Redis's words
		}
	}
	return classes, nil
}

func (classes eventClass) String() (letters string) {
	if classes&allEvents == allEvents {
		letters, classes = "A", classes&^allEvents
	}
	for bit, letter := range eventLetters {
		if classes&(1<<bit) != 0 {
			letters += string(letter)
		}
	}
	return letters
}

func (s *Session) notify(class eventClass, event string, key []byte) {
	s.engine.notify(s.db, class, event, key)
}

// notify publishes a keyspace notification, if the settings ask for its class.
func (e *Engine) notify(db *database, class eventClass, event string, key []byte) {
	if e.config.events&class != 0 {
		e.publishEvent(db, event, key)
	}
}

func (e *Engine) publishEvent(db *database, event string, key []byte) {
	if len(e.pubsub.topics[toChannel])+len(e.pubsub.topics[toPattern]) == 0 {
		return
	}
	if e.config.events&toKeyspace != 0 {
		e.pubsub.publish(toChannel, append(fmt.Appendf(nil, "__keyspace@%d__:", db.index), key...), []byte(event))
	}
	if e.config.events&toKeyevent != 0 {
		e.pubsub.publish(toChannel, append(fmt.Appendf(nil, "__keyevent@%d__:", db.index), event...), key)
	}
}
