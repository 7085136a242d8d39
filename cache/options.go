package cache

import (
	"errors"
	"time"

	"github.com/assay/assay/cache/internal/check"
)

const (
	defaultMaxEntries = 10_000
	maxMaxEntries     = 1 << 30
)

// Options configure a [Store] or a [Loader]. The zero value is ready to use.
type Options[K comparable, V any] struct {
	// MaxEntries caps the number of entries, at 2³⁰ or fewer. The default is
	// 10,000. Memory is taken as entries arrive.
	MaxEntries int

	// MaxBytes, unless zero, caps the sum of Size over the entries.
	MaxBytes int64
	Size     func(K, V) int64

	// Lifetime says how long entries serve. A Store serves only fresh ones, which
	// by default never expire. Those of a Loader have [DefaultLifetime].
	Lifetime Lifetime

	// Now is the clock. The default is [time.Now].
	Now func() time.Time

	// LoadTimeout limits each load of a Loader. The default is 30 seconds.
	// A negative one is no limit, and a load then runs on its caller's goroutine
	// if that caller's context can't end.
	LoadTimeout time.Duration

	// FrozenWait, unless zero, is how long a load may take before a Loader's
	// callers get a frozen entry instead. The load goes on.
	FrozenWait time.Duration

	age func(V) time.Duration // if set, how old a value already is when it is stored
}

func (o Options[K, V]) validate() error {
	if o.MaxBytes != 0 && o.Size == nil {
		return errors.New("MaxBytes needs a Size function")
	}
	return errors.Join(
		check.Range("MaxEntries", o.MaxEntries, 0, maxMaxEntries),
		check.AtLeast("MaxBytes", o.MaxBytes, 0),
		check.AtLeast("FrozenWait", o.FrozenWait, 0),
		o.Lifetime.validate(),
	)
}

// A Lifetime divides an entry's age into stages. It counts from when the entry
// was set: hits don't extend it. The zero Lifetime is fresh for ever.
type Lifetime struct {
	Fresh  time.Duration // up to this age, an entry is a [Hit]
	Jitter float64       // each entry is fresh for up to this fraction longer, so that they don't expire together
	Stale  time.Duration // then, for this long, it is [Stale]
	MaxAge time.Duration // then, up to this age, it is [Frozen]
}

// DefaultLifetime is fresh for 5 minutes and up to 10% more, then stale for an
// hour, then frozen until it is a day old.
func DefaultLifetime() Lifetime {
	return Lifetime{Fresh: 5 * time.Minute, Jitter: 0.1, Stale: time.Hour, MaxAge: 24 * time.Hour}
}

func (l Lifetime) validate() error {
	if l.Fresh == 0 && l != (Lifetime{}) {
		return errors.New("a Lifetime needs a Fresh duration")
	}
	return errors.Join(
		check.AtLeast("Lifetime.Fresh", l.Fresh, 0),
		check.Range("Lifetime.Jitter", l.Jitter, 0, 1),
		check.AtLeast("Lifetime.Stale", l.Stale, 0),
		check.AtLeast("Lifetime.MaxAge", l.MaxAge, 0),
	)
}

// status gives the stage of an entry, whose share of the jitter is its key's hash/2⁶⁴.
func (l Lifetime) status(age time.Duration, hash uint64) Status {
	if age <= l.Fresh {
		return Hit
	}
	jitter := time.Duration(float64(l.Fresh) * l.Jitter * float64(hash) / (1 << 64))
	switch overdue := age - l.Fresh - jitter; {
	case overdue <= 0:
		return Hit
	case overdue <= l.Stale:
		return Stale
	case age <= l.MaxAge:
		return Frozen
	}
	return expired
}

// A Status says what a lookup found.
type Status int

// The statuses. Those after Miss are the stages of a [Lifetime].
const (
	Miss    Status = iota // no entry
	Hit                   // a fresh entry
	Stale                 // good enough while a new value is fetched
	Frozen                // good enough when no new value can be had
	expired               // too old for any use
)

// String returns the status's name in lower case.
func (s Status) String() string {
	if s < Miss || s > expired {
		return "unknown"
	}
	return [...]string{"miss", "hit", "stale", "frozen", "expired"}[s]
}

// stopwatch turns a clock into the time since this call.
func stopwatch(now func() time.Time) func() time.Duration {
	if now == nil {
		start := time.Now()
		return func() time.Duration { return time.Since(start) } // reads only the monotonic clock
	}
	start := now()
	return func() time.Duration { return now().Sub(start) }
}
