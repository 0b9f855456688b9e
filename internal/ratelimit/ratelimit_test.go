package ratelimit

import (
	"math"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ringside-proxy/ringside/config"
	"github.com/ringside-proxy/ringside/internal/command"
)

var get = [][]byte{[]byte("GET"), []byte("key")}

func newLimiter(t *testing.T, limits ...config.RateLimit) *Limiter {
	limiter, err := New(limits, 2)
	if err != nil {
		t.Fatal(err)
	}
	return limiter
}

func TestRateHoldsAcrossWorkers(t *testing.T) {
	for _, action := range []string{config.Reject, config.Delay} {
		for _, rate := range []float64{500, 50_000} {
			synctest.Test(t, func(t *testing.T) {
				limiter := newLimiter(t, config.RateLimit{Per: config.PerUser, Rate: rate, Burst: int(rate/100) + 1, Action: action})
				const seconds = 4
				counts := make(chan int)
				for worker := range 2 {
					go func() {
						client, passed := limiter.Join(worker, "app", strconv.Itoa(worker)), 0
						for end := time.Now().Add(seconds * time.Second); time.Now().Before(end); {
							verdict := client.Take(command.Lookup(get), get)
							if verdict.Refusal == "" {
								passed++
							} else {
								time.Sleep(time.Millisecond)
							}
							time.Sleep(verdict.Wait)
						}
						counts <- passed
					}()
				}
				if passed := float64(<-counts + <-counts); math.Abs(passed/seconds/rate-1) > 0.02 {
					t.Errorf("%s at %v a second: %v commands passed in %d s", action, rate, passed, seconds)
				}
			})
		}
	}
}

func TestARejectedCommandIsChargedToNoRule(t *testing.T) {
	limiter := newLimiter(t, config.RateLimit{Per: config.PerProxy, Rate: 0.001, Burst: 2}, config.RateLimit{Per: config.PerClient, Rate: 0.001, Burst: 1})
	passes := func(c *Client) bool { return c.Take(command.Lookup(get), get).Refusal == "" }
	first, second := limiter.Join(0, "", ""), limiter.Join(0, "", "")
	if !passes(first) || passes(first) || !passes(second) || passes(limiter.Join(0, "", "")) {
		t.Error("each of two clients should pass once, and a third never")
	}
}

func TestBucketsOfDepartedClientsAreDroppedOnceFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter(t, config.RateLimit{Per: config.PerIP, Rate: 1, Burst: 1})
		for i := range 5000 {
			client := limiter.Join(0, "", strconv.Itoa(i))
			client.Take(command.Lookup(get), get)
			client.Leave()
			time.Sleep(100 * time.Millisecond)
		}
		if len(limiter.buckets) > 200 {
			t.Errorf("%d buckets are kept", len(limiter.buckets))
		}
	})
}

// Clients that give up and reconnect leave their bookings behind.
func TestADelayIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := newLimiter(t, config.RateLimit{Per: config.PerProxy, Rate: 10, Burst: 1, Action: config.Delay})
		delayed := 0
		for range 1000 {
			client := limiter.Join(0, "", "")
			if verdict := client.Take(command.Lookup(get), get); verdict.Refusal == "" && verdict.Wait > 0 {
				delayed++
			}
			client.Leave()
		}
		time.Sleep(11 * time.Second)
		if verdict := limiter.Join(0, "", "").Take(command.Lookup(get), get); delayed < 100 || delayed > 101 || verdict != (Verdict{}) {
			t.Errorf("%d commands were delayed, and after the rush one gets %+v", delayed, verdict)
		}

		slow := newLimiter(t, config.RateLimit{Per: config.PerClient, Rate: 0.01, Burst: 1, Action: config.Delay}).Join(0, "", "")
		slow.Take(command.Lookup(get), get)
		if verdict := slow.Take(command.Lookup(get), get); verdict != (Verdict{Wait: 100 * time.Second}) {
			t.Errorf("the first in line gets %+v", verdict)
		}
	})
}
