package e2e

import (
	"fmt"
	"sync"
	"time"
)

const (
	// maxRetainedMessages is more than a publisher sends within any timeout of the suite.
	maxRetainedMessages = 4096
	// orderCheckDistance is more than a publisher sends during any fault.
	orderCheckDistance = 256
)

// subscription is one connection of a subscriber.
type subscription struct {
	proxyIndex int
	// startTime is when the proxy confirmed it.
	startTime time.Time
}

type publishedMessage struct {
	// result has no outcome while PUBLISH is in flight.
	result requestResult
	// serverID is the run_id of the server that acknowledged the message, or empty if that is not known.
	serverID string
	// isRequired is set from the acknowledgement until checkDeliveries has seen the message delivered.
	isRequired bool
	// deliveryIndexes has, for each subscription that got the message, its index among the channel's deliveries.
	deliveryIndexes map[*subscription]int
}

// channelOracle checks a channel whose only publisher sends 1, 2, 3... and waits for each reply.
type channelOracle struct {
	mutex         sync.Mutex
	messages      map[int]*publishedMessage
	lastSerial    int
	deliveryCount int
}

func newChannelOracle() *channelOracle { return &channelOracle{messages: map[int]*publishedMessage{}} }

func (o *channelOracle) beginPublish() (serial int) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.lastSerial++
	o.messages[o.lastSerial] = &publishedMessage{deliveryIndexes: map[*subscription]int{}}
	delete(o.messages, o.lastSerial-maxRetainedMessages)
	return o.lastSerial
}

func (o *channelOracle) endPublish(serial int, result requestResult, serverID string, requiresDelivery bool) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	message := o.messages[serial]
	message.result = result
	message.serverID = serverID
	message.isRequired = requiresDelivery && result.outcome == outcomeAcknowledged
	return o.checkMessage(serial)
}

func (m *publishedMessage) isDeliveredTo(receiver *subscription) bool {
	_, found := m.deliveryIndexes[receiver]
	return found
}

// checkMessage runs after both the reply and each delivery, which can come in either order.
func (o *channelOracle) checkMessage(serial int) error {
	message := o.messages[serial]
	if message.result.outcome == outcomeNotExecuted && len(message.deliveryIndexes) > 0 {
		return fmt.Errorf("message %d was delivered, although PUBLISH => %s", serial, message.result)
	}
	for other := max(1, serial-orderCheckDistance); other <= min(o.lastSerial, serial+orderCheckDistance); other++ {
		err := o.checkOrder(min(serial, other), max(serial, other))
		if err != nil {
			return err
		}
	}
	return nil
}

// checkOrder compares messages of one server only, since those from different shards have no order.
func (o *channelOracle) checkOrder(firstSerial, secondSerial int) error {
	first, second := o.messages[firstSerial], o.messages[secondSerial]
	if first == nil || first.serverID == "" || first.serverID != second.serverID {
		return nil
	}
	for receiver, secondIndex := range second.deliveryIndexes {
		if first.deliveryIndexes[receiver] > secondIndex {
			return fmt.Errorf("proxy %d delivered message %d after %d; PUBLISH => %s, then %s", receiver.proxyIndex, firstSerial, secondSerial, first.result, second.result)
		}
	}
	return nil
}

// recordDelivery holds under any fault: no phantom, duplicate or reordered message.
func (o *channelOracle) recordDelivery(receiver *subscription, serial int) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	message := o.messages[serial]
	if message == nil {
		return fmt.Errorf("proxy %d delivered message %d, and the last published is %d", receiver.proxyIndex, serial, o.lastSerial)
	}
	if message.isDeliveredTo(receiver) {
		return fmt.Errorf("proxy %d delivered message %d twice; PUBLISH => %s", receiver.proxyIndex, serial, message.result)
	}
	o.deliveryCount++
	message.deliveryIndexes[receiver] = o.deliveryCount
	return o.checkMessage(serial)
}

// hasDeliveredSince reports whether receiver has got a message that was published after startTime.
func (o *channelOracle) hasDeliveredSince(receiver *subscription, startTime time.Time) bool {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for serial := o.lastSerial; o.messages[serial] != nil; serial-- {
		if o.messages[serial].isDeliveredTo(receiver) && o.messages[serial].result.startTime.After(startTime) {
			return true
		}
	}
	return false
}

// checkDeliveries returns an error if a required message has not reached one of the open subscriptions that preceded it.
// It counts the required messages that have.
func (o *channelOracle) checkDeliveries(receivers []*subscription) (deliveredCount int, err error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	for serial, message := range o.messages {
		if !message.isRequired {
			continue
		}
		for _, receiver := range receivers {
			if receiver.startTime.Before(message.result.startTime) && !message.isDeliveredTo(receiver) {
				return deliveredCount, fmt.Errorf("proxy %d has not delivered message %d; PUBLISH => %s", receiver.proxyIndex, serial, message.result)
			}
		}
		message.isRequired = false
		deliveredCount++
	}
	return deliveredCount, nil
}
