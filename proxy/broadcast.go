package proxy

// A Cluster sends each published message to every node, so a subscriber must take them from only one. It never changes
// that node: another may be behind and repeat delivered messages, and nothing in a message tells a repetition.

// acceptBroadcast reports whether a message that e has received from a Cluster's node goes to the client.
func (s *subscriber) acceptBroadcast(e *ear) bool {
	if s.broadcastSource == nil {
		s.broadcastSource = e
	}
	return e == s.broadcastSource
}

// disconnectOnSourceLoss closes the client if its messages came from lost, as the loss of a Redis server would.
func (s *subscriber) disconnectOnSourceLoss(lost *ear) {
	if lost == s.broadcastSource {
		// The caller is still using the client's links.
		s.client.worker.loop.After(0, func() { s.client.drop("lost the Cluster node that supplied its messages") })
	}
}
