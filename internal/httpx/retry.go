package httpx

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const maxWait = time.Minute

type transientError struct {
	error
	progressed bool
}

func (e transientError) Unwrap() error { return e.error }

// Transient marks a failure as worth another attempt. Nil stays nil.
func Transient(err error) error {
	if err == nil {
		return nil
	}
	return transientError{error: err}
}

// Interrupted marks a transient failure that came after some progress, as in a
// download that can resume. The count of attempts starts again.
func Interrupted(err error) error { return transientError{err, true} }

// IsTransient reports whether [Client.Retry] tries again after err.
func IsTransient(err error) bool {
	if refusal, ok := errors.AsType[*StatusError](err); ok && refusal.transient() {
		return true
	}
	_, ok := errors.AsType[transientError](err)
	return ok
}

// Retry calls attempt until it succeeds, fails for good, or has used up the
// attempts. In between it waits as long as Retry-After asks, up to a minute, or
// else about ½, 1, 2, 4 and then 8 seconds.
func (c *Client) Retry(ctx context.Context, attempt func() error) error {
	for failures := 1; ; failures++ {
		err := attempt()
		if broken, ok := errors.AsType[transientError](err); ok && broken.progressed {
			failures = 0
		}
		switch {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !IsTransient(err) || c.opts.Attempts == 1:
			return err
		case failures >= c.opts.Attempts:
			return fmt.Errorf("after %d attempts: %w", failures, err)
		}
		if err := c.opts.Sleep(ctx, wait(err, failures)); err != nil {
			return err
		}
	}
}

func wait(err error, failures int) time.Duration {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		after := refusal.Header.Get("Retry-After")
		if seconds, err := strconv.ParseFloat(after, 64); err == nil && seconds >= 0 {
			return time.Duration(min(seconds, maxWait.Seconds()) * float64(time.Second))
		}
		if at, err := http.ParseTime(after); err == nil {
			return min(max(time.Until(at), 0), maxWait)
		}
	}
	backoff := 250 * time.Millisecond << min(failures, 5)
	return backoff - rand.N(backoff/4) // jitter, so that clients don't retry together
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
