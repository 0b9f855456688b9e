package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ringside-proxy/ringside/internal/resp"
)

const (
	completeMessageCount = "messages for delivery"
	orderedMessageCount  = "messages for order"
	publishInterval      = 40 * time.Millisecond
)

// pubSubWorkload gives each proxy a publisher with a channel of its own, and a subscriber to all channels.
type pubSubWorkload struct {
	run *faultRun
	// These are indexed by proxy. A subscription is nil while its subscriber reconnects.
	channels      []string
	oracles       []*channelOracle
	subscriptions [proxyCount]atomic.Pointer[subscription]
}

func newPubSubWorkload(run *faultRun) *pubSubWorkload {
	w := &pubSubWorkload{run: run}
	for index := range run.proxies {
		w.channels = append(w.channels, fmt.Sprint("channel:", index))
		w.oracles = append(w.oracles, newChannelOracle())
	}
	return w
}

func (w *pubSubWorkload) runClient(ctx context.Context, proxy *faultProxy, _ *rand.Rand) {
	var subscriber sync.WaitGroup
	defer subscriber.Wait()
	subscriber.Go(func() {
		for waitForTick(ctx, publishInterval) {
			w.receiveMessages(ctx, proxy)
		}
	})
	client := w.run.newClients(proxy)[0]
	defer client.disconnect()
	oracle := w.oracles[proxy.index]
	for waitForTick(ctx, publishInterval) {
		serial := oracle.beginPublish()
		result, serverID := publishMessage(client, w.channels[proxy.index], serial)
		w.run.report.countResult("publish", result)
		if serverID != "" {
			w.run.report.addCount(checkedSection, orderedMessageCount, 1)
		}
		w.run.report.addViolation(oracle.endPublish(serial, result, serverID, w.run.requiresCompleteness(result.startTime)))
	}
}

// publishMessage sends every second message from a script, which can tell which server has published it.
func publishMessage(client *proxyClient, channel string, serial int) (result requestResult, serverID string) {
	if serial%2 == 0 {
		return client.sendCommand("PUBLISH", channel, strconv.Itoa(serial)), ""
	}
	const script = "redis.call('PUBLISH', ARGV[1], ARGV[2]) return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')"
	result = client.sendCommand("EVAL", script, "0", channel, strconv.Itoa(serial))
	if result.outcome != outcomeAcknowledged {
		return result, ""
	}
	return result, result.reply.Text()
}

// receiveMessages subscribes, and returns when the connection fails.
func (w *pubSubWorkload) receiveMessages(ctx context.Context, proxy *faultProxy) {
	client, err := dialClient(proxy.addr, append([]string{"SUBSCRIBE"}, w.channels...)...)
	if err != nil {
		return
	}
	defer client.Close()
	defer context.AfterFunc(ctx, client.Close)()
	_ = client.Conn.SetDeadline(time.Time{})
	receiver := &subscription{proxyIndex: proxy.index, startTime: time.Now()}
	w.subscriptions[proxy.index].Store(receiver)
	defer w.subscriptions[proxy.index].Store(nil)
	for {
		reply, err := client.Reader.Read()
		if err != nil || reply.Err() != nil {
			return
		}
		w.run.report.addViolation(w.checkPush(receiver, reply))
	}
}

func (w *pubSubWorkload) checkPush(receiver *subscription, push resp.Value) error {
	fields := push.Strings()
	if len(fields) == 3 && slices.Contains(w.channels, fields[1]) {
		serial, err := strconv.Atoi(fields[2])
		if fields[0] == "subscribe" {
			return nil
		}
		if fields[0] == "message" && err == nil {
			return w.oracles[slices.Index(w.channels, fields[1])].recordDelivery(receiver, serial)
		}
	}
	return fmt.Errorf("the subscriber of proxy %d got the unexpected push %s", receiver.proxyIndex, push)
}

// waitForNewMessages returns the subscriptions once each has got, on every channel, a message published during this call.
func (w *pubSubWorkload) waitForNewMessages() ([]*subscription, error) {
	startTime := time.Now()
	var receivers []*subscription
	for index := range w.subscriptions {
		receiver := w.subscriptions[index].Load()
		if receiver == nil {
			return nil, fmt.Errorf("proxy %d has no subscriber", index)
		}
		for channelIndex, oracle := range w.oracles {
			for !oracle.hasDeliveredSince(receiver, startTime) {
				if time.Since(startTime) > time.Second {
					return nil, fmt.Errorf("proxy %d delivers no message of %s", index, w.channels[channelIndex])
				}
				time.Sleep(publishInterval / 2)
			}
		}
		receivers = append(receivers, receiver)
	}
	return receivers, nil
}

func (w *pubSubWorkload) verifyService() error {
	_, err := w.waitForNewMessages()
	return err
}

func (w *pubSubWorkload) verifyCompleteness() error {
	receivers, err := w.waitForNewMessages()
	if err != nil {
		return err
	}
	for _, oracle := range w.oracles {
		deliveredCount, err := oracle.checkDeliveries(receivers)
		w.run.report.addCount(checkedSection, completeMessageCount, deliveredCount)
		if err != nil {
			return err
		}
	}
	return nil
}
