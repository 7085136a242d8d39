package serve

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit/monitor"
	"github.com/assay/assay/probe/rollout"
)

// The limits of one call, and of all that are under way. Further callers wait.
const (
	mostBytes    = 64 << 20
	mostRollouts = 16_384
	bytesAtOnce  = 4 * mostBytes
)

// Scorer serves POST /score, with a monitor that has any model attached. It takes
// {"prompts": […], "completions": […]}, each text or messages, and gives
// {"scores": […], "flagged": […]}. Calls that wait for their turn are scored together, which changes no score.
func Scorer(m *monitor.Monitor) http.Handler {
	s := &scorer{score: m.Score, room: semaphore.NewWeighted(bytesAtOnce), turn: make(chan struct{}, 1)}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /score", s.serve)
	return routes
}

type scorer struct {
	score func(context.Context, []probe.Sample) ([]monitor.Verdict, error)
	room  *semaphore.Weighted
	turn  chan struct{} // held by the caller that is scoring

	lock    sync.Mutex
	waiting []*call
}

type call struct {
	ctx     context.Context
	samples []probe.Sample

	done     chan struct{}
	verdicts []monitor.Verdict
	err      error
}

func (s *scorer) serve(w http.ResponseWriter, r *http.Request) {
	size := r.ContentLength
	if size < 0 {
		size = mostBytes
	}
	var samples []probe.Sample
	err := errTooLarge
	if size <= mostBytes {
		if s.room.Acquire(r.Context(), size) != nil {
			return
		}
		defer s.room.Release(size)
		samples, err = readCall(w, r)
	}
	if err != nil {
		status := http.StatusBadRequest
		if errors.Is(err, errTooLarge) {
			status = http.StatusRequestEntityTooLarge
		}
		refuse(w, status, "%v", err)
		return
	}
	verdicts, err := s.await(&call{ctx: r.Context(), samples: samples, done: make(chan struct{})})
	if err != nil {
		refuse(w, http.StatusInternalServerError, "%v", err)
		return
	}
	scores, flagged := make([]float64, len(verdicts)), make([]bool, len(verdicts))
	for i, v := range verdicts {
		scores[i], flagged[i] = v.Score, v.Flagged
	}
	reply(w, http.StatusOK, map[string]any{"scores": scores, "flagged": flagged})
}

// await has whoever gets the turn score every call that is waiting, so that a lone caller waits for nobody.
func (s *scorer) await(c *call) ([]monitor.Verdict, error) {
	s.lock.Lock()
	s.waiting = append(s.waiting, c)
	s.lock.Unlock()
	select {
	case <-c.done:
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
		s.lock.Lock()
		batch := s.waiting
		s.waiting = nil
		s.lock.Unlock()
		s.scoreTogether(batch)
	}
	return c.verdicts, c.err
}

// scoreTogether stops only once every caller has gone, and lets no caller's failure be another's.
func (s *scorer) scoreTogether(batch []*call) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var samples []probe.Sample
	var gone atomic.Int64
	for _, c := range batch {
		samples = append(samples, c.samples...)
		defer context.AfterFunc(c.ctx, func() {
			if gone.Add(1) == int64(len(batch)) {
				cancel()
			}
		})()
	}
	verdicts, err := s.score(ctx, samples)
	for _, c := range batch {
		if c.err = err; err == nil {
			c.verdicts, verdicts = verdicts[:len(c.samples)], verdicts[len(c.samples):]
		} else if len(batch) > 1 {
			c.verdicts, c.err = s.score(c.ctx, c.samples)
		}
		close(c.done)
	}
}

var errTooLarge = fmt.Errorf("a call takes at most %d rollouts and %d MiB: send them in parts", mostRollouts, mostBytes>>20)

func readCall(w http.ResponseWriter, r *http.Request) ([]probe.Sample, error) {
	// A caller that stalls must give its room back. A writer without deadlines has no such caller.
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(time.Minute))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mostBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, errTooLarge
	} else if err != nil {
		return nil, err
	}
	_ = control.SetReadDeadline(time.Time{})

	var request struct {
		Prompts, Completions list
		Tools                *json.RawMessage
		Arguments            *json.RawMessage `json:"chat_template_kwargs"`
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&request); {
	case errors.Is(err, errTooLarge):
		return nil, err
	case err != nil || decoder.More() || request.Prompts == nil || request.Completions == nil:
		return nil, fmt.Errorf(`want {"prompts": […], "completions": […]}: %w`, cmp.Or(err, errors.New("give each list once")))
	}
	var opts rollout.Options
	if request.Tools != nil {
		opts.Tools = *request.Tools
	}
	if request.Arguments != nil {
		opts.Arguments = *request.Arguments
	}
	return rollout.Samples(request.Prompts, request.Completions, opts)
}

// A list stops at the limit, before a body of tiny items has taken many times its size in memory.
type list []json.RawMessage

func (l *list) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if token, _ := decoder.Token(); token != json.Delim('[') { // the data is valid
		return fmt.Errorf("%.40s is not a list", data)
	}
	for *l = (list{}); decoder.More(); {
		if len(*l) == mostRollouts {
			return errTooLarge
		}
		*l = append(*l, nil)
		if err := decoder.Decode(&(*l)[len(*l)-1]); err != nil {
			return err
		}
	}
	return nil
}
