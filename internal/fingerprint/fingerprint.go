// Package fingerprint tells embedders and backends apart, so that processes share only what they would each have found.
package fingerprint

import "fmt"

// Of returns what a value's method Fingerprint does, and without one the name of its type.
func Of(value any) (string, error) {
	if named, ok := value.(interface{ Fingerprint() (string, error) }); ok {
		return named.Fingerprint()
	}
	return fmt.Sprintf("%T", value), nil
}
