package cli_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/assay/assay/examples/internal/cli"
)

func TestAProgramHasOneSecondToStop(t *testing.T) {
	for work, want := range map[time.Duration]error{time.Minute + time.Second/2: io.EOF, time.Hour: context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			err := cli.Promptly(func(context.Context, []string, io.Writer, io.Writer) error {
				time.Sleep(work)
				return io.EOF
			})(ctx, nil, nil, nil)
			assert.Equal(t, want, err)
			time.Sleep(time.Hour) // lets every goroutine end
		})
	}
}
