package valkey

import "time"

// Patiently keeps a busy machine from passing for an outage.
func (o Options) Patiently() Options {
	o.timeout = 10 * time.Second
	return o
}
