package pinning

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/assay/assay/internal/ondisk"
	"github.com/assay/assay/probe"
	"github.com/assay/assay/probe/audit"
	"github.com/assay/assay/probe/internal/policy"
	"github.com/assay/assay/probe/internal/shard"
	"github.com/assay/assay/probe/pinning/internal/evidence"
	"github.com/assay/assay/probe/pinning/internal/extract"
	"github.com/assay/assay/probe/pinning/internal/list"
	"github.com/assay/assay/probe/pinning/internal/report"
	"github.com/assay/assay/probe/rollout"
)

// Run is the whole diagnostic. It checks every input, the cheapest first, before the long work.
// A shard only writes its features, and its analysis is nil.
func Run(ctx context.Context, config Config) (*Analysis, error) {
	marks, err := audit.ReadMarks(config.Marks...)
	r := &run{Config: config, marks: marks}
	r.Options = cmp.Or(r.Options, new(DefaultOptions()))
	if err := cmp.Or(r.check(), err); err != nil {
		return nil, err
	}
	defer r.close()
	if r.Replot != "" {
		return r.save(report.Replot(ctx, r.Replot, *r.Options, r.OutDir))
	}
	load := r.extract
	if r.Features != nil {
		load = r.load
	}
	features, err := load(ctx)
	if err != nil {
		return nil, err
	}
	if shard := features[0].Ledger.Shard; shard.Count > 0 {
		for _, warning := range features[0].Warnings() {
			r.note("warning: %s", warning)
		}
		r.note("shard %v has %d of the rollouts: give every shard's %s to --features", shard, len(features[0].Rollouts), report.FeaturesFile)
		return nil, report.SaveFeatures(r.OutDir, features...)
	}
	return r.save(r.analyze(ctx, features))
}

// A run is a call of [Run], and the models that it has open.
type run struct {
	Config
	marks  []audit.Mark
	opened []*policy.Policy
}

func (r *run) close() {
	for _, p := range r.opened {
		_ = p.Close() // it was only read
	}
}

// load reads stored features, and opens the model only to explain.
func (r *run) load(ctx context.Context) ([]*extract.Features, error) {
	features, err := r.loadFeatures()
	if err != nil {
		return nil, err
	}
	for _, f := range features {
		f.Ledger.Warnings = append(f.Ledger.Warnings, audit.Label(f.Rollouts, r.marks)...)
	}
	if err := r.checkAgainst(features[0]); err != nil || r.Explain == 0 {
		return features, err
	}
	r.Scope = features[0].Scope
	return features, r.open(ctx)
}

// loadFeatures takes the output folder's own features with its other checkpoints', which saving would otherwise remove.
func (r *run) loadFeatures() ([]*extract.Features, error) {
	if len(r.Features) == 1 && r.OutDir != "" && ondisk.Same(r.Features[0], filepath.Join(r.OutDir, report.FeaturesFile)) {
		others := list.Map(report.CheckpointFolders(r.OutDir), func(dir string) string { return filepath.Join(dir, report.FeaturesFile) })
		all := slices.Concat(r.Features, list.Filter(others, ondisk.Exists))
		if features, err := extract.LoadByCheckpoint(all...); err == nil { // else they are another run's
			r.Features = all
			return features, nil
		}
	}
	return extract.LoadByCheckpoint(r.Features...)
}

func (r *run) extract(ctx context.Context) (all []*extract.Features, _ error) {
	job, err := r.readJob(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.open(ctx); err != nil {
		return nil, err
	}
	if r.OutDir == "" && job.Shard.Count > 0 {
		return nil, errors.New("a shard needs a folder for its features")
	} else if r.OutDir != "" {
		if err := report.CheckReplace(r.OutDir, job.Shard); err != nil {
			return nil, err
		}
		if err := shard.Prepare(r.OutDir, job.Shard); err != nil {
			return nil, err
		}
	}
	for i, p := range r.opened {
		f, err := extract.Extract(ctx, p, job)
		if err == nil && (i > 0 || r.Explain == 0) {
			err = p.Close() // the next needs its memory
		}
		if err != nil {
			return nil, err
		}
		if r.Root != "" {
			f.Unroot(r.Root)
		}
		all = append(all, f)
	}
	return all, nil
}

func (r *run) readJob(ctx context.Context) (job extract.Job, err error) {
	part, err := shard.For(cmp.Or(r.Shard, "off"), r.OutDir)
	if err != nil {
		return job, err
	}
	logs := r.Logs
	if logs == nil {
		logs = r.Runs
	}
	r.Rows.Keep = slices.Concat(r.Rows.Keep, list.Map(r.marks, func(m audit.Mark) string { return m.ID }))
	log, err := rollout.Read(ctx, logs, r.Rows)
	if err != nil {
		return job, err
	}
	r.note("read %v", log)
	log.Warnings = append(log.Warnings, audit.Label(log.Rollouts, r.marks)...)
	for _, name := range []string{"pairs.md", "pairs.json"} {
		if own := filepath.Join(r.home(), name); r.Pairs == nil && ondisk.Exists(own) {
			r.Pairs = []string{own}
		}
	}
	if job, err = extract.NewJob(log, r.Pairs...); err != nil {
		return job, err
	}
	if len(r.Runs) > 1 && r.Adapters == nil {
		job.Warnings = append(job.Warnings, "every run's rollouts are read with the checkpoint of the first, "+r.Runs[0])
	}
	job.Source.Run, job.Provenance.Command = r.home(), r.Command
	job.Chat, job.Scope, job.Store, job.Shard = r.Chat, r.Scope, r.Store, part
	job.Note, job.Progress = r.note, r.Progress
	headline := evidence.HeadlineOf(*r.Options)
	if r.Pool == "peak" {
		job.Peak = &headline
	}
	_, _, err = headline.Pairs(job.PairIDs())
	return job, err
}

// open opens every checkpoint, which reads no weights yet, so that a bad one shows at once.
func (r *run) open(ctx context.Context) error {
	paths := r.Adapters
	if paths == nil && r.Checkpoints == nil {
		r.Checkpoints = []string{""}
	}
	for _, name := range r.Checkpoints {
		path, err := policy.Find(r.home(), name)
		if err != nil {
			return err
		}
		paths = append(slices.Clip(paths), path)
	}
	for _, path := range paths {
		p, err := policy.Open(ctx, path, r.Open)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(r.opened, func(other *policy.Policy) bool { return other.Name == p.Name }) {
			p.Name = path // as for the checkpoint-100 of two runs
		}
		r.opened = append(r.opened, p)
		if err := r.canRead(p); err != nil {
			return err
		}
		if fresh := r.Open.Fresh; p.Path != "" && (fresh.Rank != 0 || fresh.Seed != 0) {
			return errors.New("--rank and --init-seed have no effect when the adapter comes from a checkpoint")
		}
	}
	if len(paths) == 0 {
		return errors.New("no checkpoint is named")
	}
	r.note("model: %s, device: %s", r.opened[0].Base, r.opened[0].Model().Backend())
	return nil
}

// canRead finds whether the scope suits the model, its precision and the memory.
func (r *run) canRead(p *policy.Policy) error {
	scope := r.Scope
	if r.Pool == "peak" {
		scope.Read = probe.Act
	}
	reader, err := p.Reader(scope)
	if err == nil {
		_, err = reader.Fingerprint()
	}
	return err
}

// analyze takes the features of each checkpoint.
func (r *run) analyze(ctx context.Context, features []*extract.Features) (*report.Report, error) {
	var reports []*report.Report
	for _, f := range features {
		a, err := evidence.Analyze(ctx, f, *r.Options)
		if err != nil {
			return nil, err
		}
		reports = append(reports, &report.Report{Analysis: a})
	}
	first := reports[0]
	first.Others = reports[1:]
	if r.Explain > 0 {
		return first, first.Explain(ctx, r.Explain, r.opened[0].Adapted)
	}
	return first, nil
}

func (r *run) save(result *report.Report, err error) (*Analysis, error) {
	if err == nil && r.OutDir != "" {
		err = result.Save(r.OutDir, r.Features...)
	}
	return exportAnalysis(result, err)
}
