package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/chandler-go/chandler/worker/backoff"
)

func ExamplePolicy_Delay() {
	p := backoff.Policy{Min: time.Second, Max: 5 * time.Second, Jitter: backoff.NoJitter}
	fmt.Println(p.Delay(1), p.Delay(2), p.Delay(3), p.Delay(4))
	// Output: 1s 2s 4s 5s
}

func ExampleRetry() {
	tries := 0
	err := backoff.Retry(context.Background(), backoff.Policy{Min: time.Millisecond}, func(context.Context) error {
		if tries++; tries < 3 {
			return errors.New("connection refused")
		}
		return backoff.Permanent(errors.New("no such image"))
	})
	fmt.Println(tries, err)
	// Output: 3 no such image
}
